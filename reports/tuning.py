"""Grids of settings: their points, the best of each, and a suite file that asks for the best."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import tomli_w

from acmap.benchmarks.results import Run, Trial
from acmap.reports.naming import column_title, value_order
from acmap.reports.pivot import Cell, Grid
from acmap.support.terminal import log

_ONLY_FOR_TUNING = ("evaluate_on", "val_share", "protocol.evaluate_on", "protocol.val_share")


class Point(NamedTuple):
    trial: Trial
    cell: Cell

    @property
    def swept_at(self) -> float:
        runs = [self.cell.run, *self.cell.results.values()]
        return max(
            t.swept_at for run in runs for t in run.trials if (t.entry, t.grid) == (self.trial.entry, self.trial.grid)
        )


@dataclass
class Search:
    """One method entry on one dataset, split and backbone. Without a grid it has one point."""

    place: str
    points: list[Point] = field(default_factory=list)  # in the order of their values

    @property
    def keys(self) -> list[str]:
        return list(self.best.trial.grid)

    @property
    def name(self) -> str:
        return self.best.trial.entry

    @property
    def is_validation(self) -> bool:
        return self.best.cell.run.is_validation

    @cached_property
    def swept_at(self) -> float:
        return max(point.swept_at for point in self.points)

    @cached_property
    def contenders(self) -> list[Point]:
        """The points of the grid as it was last swept; of those, the ones that finished most of their seeds."""
        latest = [point for point in self.points if point.swept_at == self.swept_at]
        shares = [len(point.cell.results) / len(point.cell.planned_seeds) for point in latest]
        return [point for point, share in zip(latest, shares, strict=True) if share == max(shares)]

    @cached_property
    def shared_seeds(self) -> set[int]:
        return set.intersection(*(set(point.cell.results) for point in self.contenders))

    @cached_property
    def best(self) -> Point:
        def merit(point: Point) -> tuple[int, float, float]:
            results = {seed: point.cell.results[seed] for seed in self.shared_seeds or point.cell.results}
            return Cell(point.cell.run, results).merit

        return max(self.contenders, key=merit)

    @property
    def caveat(self) -> str:
        """Empty if the best was chosen on all of its seeds."""
        cell = self.best.cell
        if self.shared_seeds and len(cell.results) == len(cell.planned_seeds):
            return ""
        shared = f"its points have {len(self.shared_seeds)} finished seed(s) in common, of {len(cell.planned_seeds)}"
        return f"The best of {self.name} on {self.place} is not final: {shared}."

    def along(self, key: str) -> list[Point]:
        """The points that have the best one's values for all other keys."""
        best = self.best.trial.grid
        return [point for point in self.points if {**point.trial.grid, key: best[key]} == best]

    @property
    def edges(self) -> list[str]:
        """The keys whose best value is the least or the greatest of three or more numbers."""
        lines = {key: self.along(key) for key, value in self.best.trial.grid.items() if value_order(value)[0] == 0}
        return [key for key, line in lines.items() if len(line) > 2 and self.best in (line[0], line[-1])]


def searches(grid: Grid) -> list[Search]:
    found: dict[str, Search] = {}
    for column, cell in ((each, cell) for each in grid.columns for cell in each.cells.values()):
        run = cell.run
        for trial in run.trials:
            fixed = {key: value for key, value in {**run.protocol, **trial.settings}.items() if key not in trial.grid}
            data = run.dataset.fingerprint, run.split, run.backbone.fingerprint
            key = json.dumps([data, trial.entry, run.method.code, list(trial.grid), fixed], sort_keys=True)
            place = column_title(run) if trial.grid.keys() & run.protocol.keys() else column.title
            found.setdefault(key, Search(place)).points.append(Point(trial, cell))
    for search in found.values():
        search.points.sort(key=lambda point: [value_order(value) for value in point.trial.grid.values()])
    return list(found.values())


def best_suite(grid: Grid) -> str | None:
    """Each entry that ran on validation images, at its best settings, to sweep on the test images."""
    tuned = [search for search in searches(grid) if search.is_validation and search.best.cell.results]
    last_swept = {_subject(search): search.swept_at for search in sorted(tuned, key=lambda search: search.swept_at)}
    tuned = [search for search in tuned if search.swept_at == last_swept[_subject(search)]]
    if not any(search.keys for search in tuned):
        return None
    best = [(search.best.cell.run, search.best.trial) for search in tuned]
    splits: dict[str, dict[str, None]] = {}
    for run, trial in best:
        splits.setdefault(trial.dataset_source, {})[run.split] = None
    backbones = list({(run.backbone.name, run.backbone.label): run.backbone for run, _ in best}.values())
    common, entries = _common_settings(best), []
    for run, trial in best:
        own = {key: value for key, value in trial.settings.items() if key not in (*common, *_ONLY_FOR_TUNING)}
        entry: dict[str, Any] = {"name": trial.method_source}
        if trial.label or _varies(trial, best):
            entry["label"] = trial.label or f"{trial.entry}, tuned"
        if len(splits) > 1:
            entry["datasets"] = [trial.dataset_source]
        if len(splits[trial.dataset_source]) > 1:
            entry["splits"] = [run.split]
        if len(backbones) > 1:
            entry["backbones"] = [run.backbone.label or run.backbone.name]
        if own:
            entry["settings"] = _typeable(own)
        entries.append(entry)
    suite = {
        "seeds": sorted({seed for search in tuned for seed in search.best.cell.planned_seeds}),
        "backbones": [{"name": each.name} | ({"label": each.label} if each.label else {}) for each in backbones],
        "datasets": [{"name": name, "splits": list(its)} for name, its in splits.items()],
        "methods": entries,
        "settings": _typeable(common),
    }
    caveats = [search.caveat for search in tuned if search.caveat]
    for caveat in caveats:
        log.warning("%s", caveat)
    remarks = ["The settings with the best final accuracy on validation images.", *caveats]
    return "".join(f"# {' '.join(remark.split())}\n" for remark in remarks) + tomli_w.dumps(suite)


def _subject(search: Search) -> tuple[object, ...]:
    """A later grid for the same replaces an earlier one. An entry without a grid stands beside them."""
    run, trial = search.best.cell.run, search.best.trial
    return (
        trial.entry,
        bool(trial.grid),
        trial.dataset_source,
        run.split,
        run.scenario,
        run.backbone.fingerprint,
        run.backbone.label,
    )


def _varies(trial: Trial, best: list[tuple[Run, Trial]]) -> bool:
    """Whether its best has other names on other datasets, which would put it in several rows."""
    return len({run.caption for run, other in best if (other.entry, *other.grid) == (trial.entry, *trial.grid)}) > 1


def _common_settings(best: list[tuple[Run, Trial]]) -> dict[str, Any]:
    """Those that mean the same at the top of a suite: all that they would reach were given them."""
    own = {*_ONLY_FOR_TUNING, *(key for _, trial in best for key in trial.grid)}  # A method added later is not tuned.
    given = {key: value for _, trial in best for key, value in trial.settings.items() if key not in own}
    common = {}
    for key, value in given.items():
        owners = [trial for run, trial in best if key in run.method.settings | run.method.implied]
        is_ambiguous = "." in key or (owners and any(key in run.protocol for run, _ in best))
        reached = owners or [trial for _, trial in best]
        if not is_ambiguous and len(reached) > 1 and all(trial.settings.get(key, ...) == value for trial in reached):
            common[key] = value
    return common


def _typeable(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: "none" if value is None else value for key, value in settings.items()}
