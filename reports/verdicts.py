"""Whether results agree with a published figure, and what can be seen to differ where they do not."""

import math
from dataclasses import dataclass
from statistics import fmean, stdev

from acmap.benchmarks.results import Result, Run
from acmap.datasets.catalogue import CATALOGUE
from acmap.methods.paper import PAPER_BACKBONE, PAPER_WEIGHTS
from acmap.reports import published

# In points. Without training nothing depends on the seed, and only rounding can change an answer.
_WITHOUT_TRAINING, _ROUNDED_IMAGES = 0.3, 3
_WITH_TRAINING = 1.0


@dataclass(frozen=True)
class Verdict:
    """Of the final accuracy; or of each of a run's first tasks, against the authors' log."""

    cell: str
    first_tasks: int | None  # None for whole runs
    seeds: int
    measured: list[float]
    published: list[float]
    allowed: list[float]
    agrees: bool
    causes: list[str]  # of a miss


def cell_name(run: Run) -> str:
    mark = " (copy)" if run.dataset.copy_checked else ""
    return f"{run.caption}, {CATALOGUE[run.dataset.name].title}{mark} {run.split}"


def judge_final(results: list[Result]) -> Verdict:
    """The results are of one cell, a seed each."""
    run, finals = results[0], [result.final for result in results]
    figure = published.published_figures(run.caption, run.dataset.name, run.split)[0].final
    assert figure is not None
    spread = stdev(finals) if len(finals) > 1 else 0
    return _verdict(results, None, [fmean(finals)], [figure], [_allowance(run, figure, share=1, spread=spread)])


def judge_first_tasks(result: Result) -> Verdict:
    curve = published.published_curve(result.caption, result.dataset.name, result.split, result.seed)
    curve, classes = curve[: len(result.tasks)], CATALOGUE[result.dataset.name].counts[0]
    allowed = [_allowance(result, top1, task.classes / classes) for top1, task in zip(curve, result.tasks, strict=True)]
    return _verdict([result], len(curve), [task.top1 or 0.0 for task in result.tasks], curve, allowed)


def _verdict(
    results: list[Result], first_tasks: int | None, measured: list[float], figures: list[float], allowed: list[float]
) -> Verdict:
    gaps = [round(abs(own - figure), 6) for own, figure in zip(measured, figures, strict=True)]
    agrees = all(gap <= limit for gap, limit in zip(gaps, allowed, strict=True))
    causes = [] if agrees else _causes(results)
    return Verdict(cell_name(results[0]), first_tasks, len(results), measured, figures, allowed, agrees, causes)


def _allowance(run: Run, top1: float, share: float, spread: float = 0) -> float:
    """Twice the deviation over seeds. Few seeds cannot show it, so the test set's sampling error is its floor."""
    images = CATALOGUE[run.dataset.name].counts[2] * share
    if "epochs" not in run.method.settings:
        return max(_WITHOUT_TRAINING, 100 * _ROUNDED_IMAGES / images)
    sampling_error = math.sqrt(top1 * (100 - top1) / images)
    return max(_WITH_TRAINING, 2 * sampling_error, 2 * spread)


def _causes(results: list[Result]) -> list[str]:
    """The likeliest first."""
    run, causes = results[0], []
    if run.backbone.fingerprint != PAPER_WEIGHTS:
        causes.append(f"weights: {run.backbone.name} is not the file that timm publishes as {PAPER_BACKBONE}.")
    if run.method.edited:
        causes.append(f"code: {', '.join(run.method.edited)} has been edited.")
    if not run.dataset.standard:
        causes.append(f"data: {' '.join(run.dataset.notes)}")
    elif run.dataset.copy_checked and "pixels" not in run.dataset.copy_checked:
        causes.append("data: this copy's pixels and split could not be checked. Try the authors' archive.")
    if any(result.environment.precision != "fp32" for result in results):
        causes.append("precision: it ran in bf16, and the papers in fp32. Try --set precision=fp32.")
    if doubt := published.published_figures(run.caption, run.dataset.name, run.split)[0].note:
        causes.append(f"the figure: {doubt}")
    if run.method.departures:
        causes.append(f"code: {run.method.departures}")
    return causes or ["none to be seen in the weights, data or precision. More seeds would show the spread."]
