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
    older: list[Result] = field(default_factory=list)  # of earlier code, and left out

    @property
    def planned_runs(self) -> list[Run]:
        """Every run that has, or should have, a result."""
        return [*self.results, *(gap.item.run for gap in self.gaps if gap.item.kind == "run")]

    @property
    def analysed_runs(self) -> list[Run]:
        return [run for analysis in self.analyses for run in _runs_of(analysis)]

    @property
    def about_older(self) -> str:
        names = ", ".join(sorted({result.method.title for result in self.older}))
        said = f"{len(self.older)} result(s) of earlier code of {names} are left out; --all-versions shows them."
        return said if self.older else ""


def collect(folders: list[Folder], *, all_versions: bool = False, only: set[str] | None = None) -> Collection:
    """A run that is in several folders counts once. `only` holds the ids that are wanted."""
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
        missing = [item for job in jobs for item in job.items if not folder.is_finished(item)]
        stale = folder.superseded(missing)
        planned |= {item.id: (folder, item) for item in missing if item.id not in stale}
        damaged += bad_results + bad_analyses + bad_jobs
    if only is not None:
        results = {name: result for name, result in results.items() if name in only}
        analyses = {name: analysis for name, analysis in analyses.items() if name in only}
        planned = {name: each for name, each in planned.items() if name in only}
    gaps = []
    for name, (folder, item) in planned.items():
        if item.replaces_earlier or (name not in results and name not in analyses):
            progress = folder.progress(item)
            results.pop(name, None)  # Its old result must not stand beside the new ones of a forced sweep.
            gaps.append(Gap(item, progress.cause if progress else ""))
    collection = Collection(
        [results[name] for name in sorted(results)],
        sorted(analyses.values(), key=lambda a: (a.run.dataset.name, a.run.split, a.run.seed, _tasks(a), a.id)),
        sorted(gaps, key=lambda gap: gap.item.title),
        sorted(damaged),
    )
    return collection if all_versions else _latest_code(collection)


def _latest_code(collection: Collection) -> Collection:
    """Each method as it was last planned. Classes of one name in two files are two methods."""
    runs = list({(r.method.name, r.method.file, *_code(r), r.planned_at): r for r in collection.planned_runs}.values())

    def is_current(run: Run) -> bool:
        files = {run.method.file, ""}
        kin = [r for r in runs if r.method.name == run.method.name and (r.method.file in files or not run.method.file)]
        latest = max((each.planned_at for each in kin), default=None)
        return not kin or any(_code(r) == _code(run) and r.planned_at == latest for r in kin)

    analyses = [each for each in collection.analyses if all(map(is_current, _runs_of(each)))]
    for analysis in collection.analyses:
        is_redone = any(each.findings.kind == "timing" and each.run.place == analysis.run.place for each in analyses)
        if isinstance(timing := analysis.findings, Timing) and not is_redone:
            timing.methods = [timed for timed in timing.methods if is_current(timed.run)]
            analyses += [analysis.model_copy(update={"run": timed.run}) for timed in timing.methods[:1]]
    return Collection(
        [result for result in collection.results if is_current(result)],
        analyses,
        [gap for gap in collection.gaps if is_current(gap.item.run)],
        collection.damaged,
        [result for result in collection.results if not is_current(result)],
    )


def _code(run: Run) -> tuple[int, str]:
    return run.method.version, run.method.code


def _runs_of(analysis: Analysis) -> list[Run]:
    timed = analysis.findings.methods if isinstance(analysis.findings, Timing) else []
    return [analysis.run, *(each.run for each in timed)]


def _tasks(analysis: Analysis) -> list[int]:
    values = analysis.findings.model_dump(include={"task", "tasks"})
    return [*values.get("tasks", ()), values.get("task", 0)]
