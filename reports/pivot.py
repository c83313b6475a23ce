"""Sorting runs into rows (a method's variant) and columns (data, split, backbone and protocol).

Only runs that differ in nothing but the seed share a cell. Where names alone would not tell two rows or columns
apart, the values that differ are added to the names.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from acmap.benchmarks.results import Result, Run, Timed, Timing
from acmap.datasets.catalogue import CATALOGUE
from acmap.datasets.splits import Split
from acmap.methods.parts.paper import ABLATED
from acmap.reports.collect import Collection

# The methods that come first in every table. Any other follows, by name.
METHOD_ORDER = ("simplecil", "aper", "ease", "acmap", "acmap-bank", "ranpac")
_USUAL = {"head": "cosine", "adapter": "bottleneck"}


@dataclass
class Cell:
    run: Run  # any one of its runs
    results: dict[int, Result] = field(default_factory=dict)  # by seed
    planned_seeds: set[int] = field(default_factory=set)

    def values(self, measure: Callable[[Result], float | None]) -> list[float]:
        return [value for _, result in sorted(self.results.items()) if (value := measure(result)) is not None]


@dataclass
class Column:
    title: str
    run: Run  # any one of its runs
    cells: dict[str, Cell] = field(default_factory=dict)  # by row

    @property
    def reference(self) -> str | None:
        """The row of the ACMap that is nearest to the paper's default."""
        return reference_row({row: cell.run for row, cell in self.cells.items() if cell.results})

    @property
    def headline_rows(self) -> list[str]:
        """The finished rows, less ACMap's ablations, which would crowd a figure."""
        families: dict[Hashable, dict[str, Run]] = defaultdict(dict)
        for row, cell in self.cells.items():
            if cell.results:
                is_ablated = cell.run.method.name == "acmap" and cell.run.label == cell.run.caption
                families[settings_besides(cell.run, ABLATED) if is_ablated else row][row] = cell.run
        chosen = {reference_row(family) or next(iter(family)) for family in families.values()}
        return [row for row in self.cells if row in chosen]


class Grid:
    def __init__(self, collection: Collection) -> None:
        runs = sorted([*collection.planned_runs, *collection.analysed_runs], key=_run_order)
        labels = {run.id: run.label for run in reversed(collection.planned_runs)}
        self._titles = _distinct_names(runs, _column_title, _context)
        self._rows: dict[str, str] = {}
        by_title = _grouped(runs, lambda run: self._titles[run.id])
        for members in by_title.values():
            self._rows |= _distinct_names(members, lambda run: labels.get(run.id, run.label), _variant)
        planned = {run.id for run in collection.planned_runs}
        results = {result.id: result for result in collection.results}
        self._columns = {title: Column(title, members[0]) for title, members in by_title.items()}
        for run in runs:
            if run.id in planned:
                cell = self.column_of(run).cells.setdefault(self.row_of(run), Cell(run))
                cell.planned_seeds.add(run.seed)
                if run.id in results:
                    cell.results[run.seed] = results[run.id]
        self.columns = sorted((column for column in self._columns.values() if column.cells), key=_column_order)
        self.rows = list(dict.fromkeys(self.row_of(run) for run in runs if run.id in planned))
        self.methods = list(dict.fromkeys(run.method.name for run in runs))

    def row_of(self, run: Run) -> str:
        return self._rows[run.id]

    def timed_rows(self, timing: Timing) -> dict[str, Timed]:
        return {self.row_of(timed.run): timed for timed in sorted(timing.methods, key=lambda t: _run_order(t.run))}

    def column_of(self, run: Run) -> Column:
        return self._columns[self._titles[run.id]]


def reference_row(runs: Mapping[str, Run]) -> str | None:
    def departures(row: str) -> tuple[bool, ...]:
        usual = {**_USUAL, **ABLATED}
        settings = runs[row].method.settings
        return (*(settings.get(key) != value for key, value in usual.items()), settings.get("early_stop") is not None)

    return min((row for row, run in runs.items() if run.method.name == "acmap"), key=departures, default=None)


def settings_besides(run: Run, keys: Iterable[str]) -> str:
    return json.dumps({key: value for key, value in run.method.settings.items() if key not in keys}, sort_keys=True)


def backbone_name(run: Run) -> str:
    name = run.backbone.name
    return PurePath(name).name if name.startswith("/") else name


def show_value(value: Any) -> str:
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value, ensure_ascii=False)


def _column_title(run: Run) -> str:
    dataset = run.dataset
    name = CATALOGUE[dataset.name].title if dataset.standard is not None and dataset.name in CATALOGUE else dataset.name
    return f"{name}{' (not standard)' if dataset.standard is False else ''} {run.split}"


def _context(run: Run) -> dict[str, Any]:
    return {"weights": run.backbone.fingerprint, "data": run.dataset.fingerprint, "maths": run.maths, **run.protocol}


def _variant(run: Run) -> dict[str, Any]:
    return {"method": run.method.name, "code": run.method.code, **run.method.settings}


def _distinct_names(
    runs: list[Run], name: Callable[[Run], str], facts: Callable[[Run], dict[str, Any]]
) -> dict[str, str]:
    """A name by run id, the same for two runs only if their facts are."""
    names: dict[str, str] = {}
    for plain, members in _grouped(runs, name).items():
        kinds = _grouped(members, lambda run: json.dumps(facts(run), sort_keys=True))
        each = [facts(same[0]) for same in kinds.values()]
        keys = dict.fromkeys(key for values in each for key in values)
        differing = [key for key in keys if len({show_value(values.get(key)) for values in each}) > 1]
        if "method" in differing:
            differing = [key for key in differing if all(key in values for values in each)]
        details = [[_detail(key, values.get(key)) for key in differing] for values in each]
        for number, (same, shown) in enumerate(zip(kinds.values(), details, strict=True), 1):
            if "weights" in differing:
                shown = [backbone_name(same[0]), *shown]
            if details.count(details[number - 1]) > 1:
                shown = [*shown, f"#{number}"]
            names |= {run.id: f"{plain} [{', '.join(shown)}]" if shown else plain for run in same}
    return names


def _detail(key: str, value: Any) -> str:
    return f"{key}={show_value(value)[: 6 if key in ('weights', 'data', 'code') else None]}"


def _grouped(runs: Iterable[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def _position(name: str, first: Iterable[str]) -> tuple[int, str]:
    order = list(first)
    return (order.index(name), "") if name in order else (len(order), name)


def _run_order(run: Run) -> tuple[Any, ...]:
    settings = run.method.settings
    stop = settings.get("early_stop")
    variant = [settings.get(key, usual) != usual for key, usual in _USUAL.items()]
    ablation = [settings.get(key) is False for key in ("centroid_mapping", "initial_weight_replacement")]
    by_stop = (stop != ABLATED["early_stop"], stop if isinstance(stop, int) else float("inf"))
    method = _position(run.method.name, METHOD_ORDER)
    return method, variant, ablation, by_stop, run.label, settings_besides(run, ()), run.seed, run.id


def _column_order(column: Column) -> tuple[Any, ...]:
    return _position(column.run.dataset.name, CATALOGUE), Split.parse(column.run.split), column.title
