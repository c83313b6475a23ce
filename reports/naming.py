"""Names and an order for rows and columns. Where names alone would not tell two apart, what differs is added."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

from acmap.benchmarks.results import Run, Trial
from acmap.datasets.catalogue import CATALOGUE
from acmap.datasets.splits import Split, parse_split
from acmap.methods.catalogue import FAMILIES, PLACES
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
    title = ", ".join(filter(None, [f"{dataset_title(run)}{mark} {run.split}", run.scenario, run.backbone.label]))
    return f"{title} (validation)" if run.is_validation else title


def family(run: Run) -> str:
    if run.method.keeps_images:
        return list(FAMILIES)[-1]
    return next((name for name, members in FAMILIES.items() if run.method.name in members), "Other methods")


def head_of(run: Run) -> str | None:
    """None for a method that has no choice of head."""
    head = (run.method.implied | run.method.settings).get("head")
    return head if isinstance(head, str) else None


def marked(row: str, keeps_images: bool) -> str:
    return f"{row} ‡" if keeps_images else row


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
    texts = []
    for run, known in zip(runs, each, strict=True):
        details = [_detail(key, known.get(key)) for key in keys]
        texts.append(", ".join([backbone_name(run), *details] if "weights" in keys else details))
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


class _VariantOrder(NamedTuple):
    """Among the rows of one method. False sorts first, so the usual variant leads."""

    is_grid_point: bool
    unusual: tuple[bool, ...] = ()  # the head, the adapter
    left_out: tuple[bool, ...] = ()  # ACMap's two steps
    early_stop: tuple[Any, ...] = ()
    caption_length: int = 0


def row_order(run: Run) -> tuple[Any, ...]:
    method = run.method.keeps_images, _position(run.method.name, METHOD_ORDER)
    if trial := grid_point(run):
        variant, name, values = _VariantOrder(is_grid_point=True), trial.entry, trial.grid
    else:
        variant, name, values = _variant_order(run), run.label, run.method.settings
    return method, variant, name, [(key, value_order(value)) for key, value in values.items()], run.seed, run.id


def _variant_order(run: Run) -> _VariantOrder:
    settings, changed = run.method.settings, set(run.method.changed)
    if not run.planned_at:  # Results of format 1 do not say what was changed.
        changed = {key for key, usual in USUAL.items() if settings.get(key, usual) != usual}
    stop = settings.get("early_stop")
    return _VariantOrder(
        is_grid_point=False,
        unusual=tuple(key in changed for key in USUAL),
        left_out=tuple(settings.get(key) is False for key in ("centroid_mapping", "initial_weight_replacement")),
        early_stop=(stop != ABLATED["early_stop"], value_order(stop)),
        caption_length=len(run.caption),
    )


def column_order(run: Run) -> tuple[Any, ...]:
    split = parse_split(run.split)
    by_split = (0, split) if isinstance(split, Split) else (1, run.split)
    return _position(run.dataset.name, CATALOGUE), by_split, not run.is_validation
