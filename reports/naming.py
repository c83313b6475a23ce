"""Names and an order for rows and columns. Where names alone would not tell two apart, what differs is added."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import PurePath
from typing import Any, TypeVar

from acmap.benchmarks.results import Run, Trial
from acmap.datasets.catalogue import CATALOGUE
from acmap.datasets.splits import Split, parse_split
from acmap.methods.catalogue import PLACES
from acmap.methods.paper import ABLATED
from acmap.support.files import digest
from acmap.support.names import show_value

METHOD_ORDER = tuple(PLACES)  # Any other method follows, by name; one that keeps images comes last.
USUAL = {"head": "cosine", "adapter": "bottleneck"}
Facts = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)
AnyRun = TypeVar("AnyRun", bound=Run)


def backbone_name(run: Run) -> str:
    name = run.backbone.name
    return run.backbone.label or (PurePath(name).name if name.startswith("/") else name)


def dataset_title(run: Run) -> str:
    dataset = run.dataset
    return CATALOGUE[dataset.name].title if dataset.standard is not None and dataset.name in CATALOGUE else dataset.name


def column_title(run: Run) -> str:
    mark = " (copy)" if run.dataset.copy_checked else " (not standard)" if run.dataset.standard is False else ""
    title = f"{dataset_title(run)}{mark} {run.split}"
    title = f"{title}, {run.scenario}" if run.scenario else title
    return title + f", {run.backbone.label}" * bool(run.backbone.label) + " (validation)" * run.is_validation


def column_facts(run: Run) -> Facts:
    return {"weights": run.backbone.fingerprint, "data": run.dataset.fingerprint, "maths": run.maths, **run.protocol}


def row_facts(run: Run) -> Facts:
    return {"method": run.method.name, "code": run.method.code, "version": run.method.version, **run.method.settings}


def distinct_names(runs: list[Run], name: Callable[[Run], str], facts: Callable[[Run], Facts]) -> dict[str, str]:
    """A name by run id, the same for two runs only if their facts are."""
    names: dict[str, str] = {}
    for plain, namesakes in grouped(runs, name).items():
        kinds = list(grouped(namesakes, lambda run: json.dumps(facts(run), sort_keys=True)).values())
        examples = [kind[0] for kind in kinds]
        for kind, details in zip(kinds, _differences(examples, facts), strict=True):
            names |= {run.id: f"{plain} [{details}]" if details else plain for run in kind}
    return names


def _differences(runs: list[Run], facts: Callable[[Run], Facts]) -> list[str]:
    """For each run, the facts in which they are not all alike; and a number, if even those read the same."""
    each = [facts(run) for run in runs]
    keys = [key for key in dict.fromkeys(k for f in each for k in f) if len({show_value(f.get(key)) for f in each}) > 1]
    if "method" in keys:
        keys = [key for key in keys if all(key in known for known in each)]
    texts = [
        ", ".join([*[backbone_name(run)] * ("weights" in keys), *(_detail(key, known.get(key)) for key in keys)])
        for run, known in zip(runs, each, strict=True)
    ]
    return [f"{text}, #{n}".removeprefix(", ") if texts.count(text) > 1 else text for n, text in enumerate(texts, 1)]


def _detail(key: str, value: Any) -> str:
    text = digest(value) if key == "class_order" and value else show_value(value)
    return f"{key}={text[:6] if key in ('weights', 'data', 'code', 'class_order') else text}"


def grouped(runs: Iterable[AnyRun], key: Callable[[AnyRun], Key]) -> dict[Key, list[AnyRun]]:
    groups: dict[Key, list[AnyRun]] = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def value_order(value: Any) -> tuple[int, float, str]:
    """Numbers by their size, then no limit, then the rest by their text."""
    if isinstance(value, int | float):
        return 0, value, ""
    return (1, 0, "") if value in (None, "none") else (2, 0, show_value(value))


def _position(name: str, first: Iterable[str]) -> tuple[int, str]:
    order = list(first)
    return (order.index(name), "") if name in order else (len(order), name)


def grid_point(run: Run) -> Trial | None:
    """The point of a grid that the run is named for."""
    return next((trial for trial in run.grids if run.label.startswith(f"{trial.entry} [")), None)


def row_order(run: Run) -> tuple[Any, ...]:
    """A method's usual variant comes first."""
    settings, trial = run.method.settings, grid_point(run)
    method = run.method.keeps_images, _position(run.method.name, METHOD_ORDER)
    values = [(key, value_order(value)) for key, value in settings.items()]
    if trial:
        return (
            method,
            [True] * 9,
            [],
            (),
            0,
            trial.entry,
            [("", value_order(v)) for v in trial.grid.values()],
            run.seed,
            run.id,
        )
    stop = settings.get("early_stop")
    is_first_release = not run.planned_at  # Its results do not say what was changed.
    variant = [
        key in run.method.changed or (is_first_release and settings.get(key, v) != v) for key, v in USUAL.items()
    ]
    ablation = [settings.get(key) is False for key in ("centroid_mapping", "initial_weight_replacement")]
    by_stop = (stop != ABLATED["early_stop"], value_order(stop))
    return method, variant, ablation, by_stop, len(run.caption), run.label, values, run.seed, run.id


def column_order(run: Run) -> tuple[Any, ...]:
    split = parse_split(run.split)
    by_split = (0, split) if isinstance(split, Split) else (1, run.split)
    return _position(run.dataset.name, CATALOGUE), by_split, not run.is_validation
