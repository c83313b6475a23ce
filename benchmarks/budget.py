"""What runs would cost on this machine, and which of them fit a time budget."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from acmap.benchmarks.estimate import Passes, passes_by_task
from acmap.benchmarks.jobs import Item
from acmap.benchmarks.output import Folder
from acmap.benchmarks.plan import Plan
from acmap.benchmarks.speeds import Speeds
from acmap.support.errors import UserError
from acmap.support.terminal import progress_bars

_SPELLINGS = {1: "s sec second seconds", 60: "m min mins minute minutes", 3600: "h hour hours", 86_400: "d day days"}
_UNITS = {word: seconds for seconds, words in _SPELLINGS.items() for word in words.split()}
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s*([a-z]+)\s*")


def parse_duration(text: str) -> float:
    """Seconds. A bare number or 1:30 could be read in two ways, so a unit is needed."""
    amounts = _AMOUNT.findall(text := text.strip().casefold())
    if not amounts or _AMOUNT.sub("", text) or any(unit not in _UNITS for _, unit in amounts):
        raise UserError(f"{text!r} is not a time. Give it with units, as in 20m, 1.5h, 1h30m or 2d.")
    return sum(float(number) * _UNITS[unit] for number, unit in amounts)


def duration_text(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 5400 else f"{max(seconds / 60, 0.1):.1f} min"


@dataclass(frozen=True)
class Budgeting:
    plan: Plan
    folder: Folder
    speeds: Speeds
    resumes: bool = True

    def seconds_by_task(self, runs: list[Item]) -> Iterator[list[float]]:
        """For each run, after those before it. What is finished, or kept in a checkpoint, costs nothing."""
        for run, passes in zip(runs, passes_by_task(self.plan, runs), strict=True):
            done = self._tasks_done(run) if self.resumes else 0
            yield [0.0] * done + [self._seconds(each) for each in passes[done:]]

    def cheapest_first(self, runs: list[Item]) -> list[tuple[Item, float]]:
        """Each with the seconds that it would take alone."""
        with progress_bars() as bars:
            alone = [(run, sum(next(self.seconds_by_task([run])))) for run in bars.track(runs, description="Counting")]
        return sorted(alone, key=lambda pair: pair[1])

    def fitting(self, ordered: list[Item], seconds: float) -> tuple[list[Item], float]:
        """The first runs that fit together, since they share work, and the seconds that are left."""
        chosen: list[Item] = []
        for run, by_task in zip(ordered, self.seconds_by_task(ordered), strict=True):
            if (cost := sum(by_task)) > seconds:
                break
            chosen.append(run)
            seconds -= cost
        return chosen, seconds

    def _tasks_done(self, run: Item) -> int:
        if self.folder.is_finished(run):
            return run.setups[0].tasks
        progress = self.folder.progress(run)
        return progress.tasks_done if progress and self.folder.checkpoint_path(run).exists() else 0

    def _seconds(self, passes: Passes) -> float:
        return passes.encoding / self.speeds.encoding + passes.training / 2 / self.speeds.training
