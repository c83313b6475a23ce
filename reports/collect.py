"""Reading output folders: results, analyses, what was planned but is missing, and what is damaged."""

from dataclasses import dataclass, field

from acmap.benchmarks.jobs import Item, Job
from acmap.benchmarks.output import Folder, read_all
from acmap.benchmarks.results import Analysis, Result, Run, Timing


@dataclass(frozen=True)
class Gap:
    item: Item
    cause: str  # empty unless it failed


@dataclass
class Collection:
    results: list[Result]
    analyses: list[Analysis] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)

    @property
    def planned_runs(self) -> list[Run]:
        """Every run that has, or should have, a result."""
        return [*self.results, *(gap.item.run for gap in self.gaps if gap.item.kind == "run")]

    @property
    def analysed_runs(self) -> list[Run]:
        timings = [each.findings for each in self.analyses if isinstance(each.findings, Timing)]
        return [each.run for each in self.analyses] + [timed.run for timing in timings for timed in timing.methods]


def collect(folders: list[Folder]) -> Collection:
    """A run that is in several folders counts once."""
    results: dict[str, Result] = {}
    analyses: dict[str, Analysis] = {}
    planned: dict[str, tuple[Folder, Item]] = {}
    damaged = []
    for folder in reversed(folders):
        found_results, bad_results = read_all(Result, folder.runs)
        found_analyses, bad_analyses = read_all(Analysis, folder.analyses)
        jobs, bad_jobs = read_all(Job, folder.plan)
        results |= {result.id: result for result in found_results}
        analyses |= {analysis.id: analysis for analysis in found_analyses}
        planned |= {item.id: (folder, item) for job in jobs for item in job.items}
        damaged += bad_results + bad_analyses + bad_jobs
    gaps = []
    for name, (folder, item) in planned.items():
        if name not in results and name not in analyses:
            progress = folder.progress(item)
            gaps.append(Gap(item, progress.cause if progress else ""))
    return Collection(
        [results[name] for name in sorted(results)],
        sorted(analyses.values(), key=lambda a: (a.run.dataset.name, a.run.split, a.run.seed, _tasks(a), a.id)),
        sorted(gaps, key=lambda gap: gap.item.title),
        sorted(damaged),
    )


def _tasks(analysis: Analysis) -> list[int]:
    values = analysis.findings.model_dump(include={"task", "tasks"})
    return [*values.get("tasks", ()), values.get("task", 0)]
