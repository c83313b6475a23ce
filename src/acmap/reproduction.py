"""Running the published cells that fit a time budget, and setting measured beside published."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from acmap.api import AnyCluster, Place, Settings, plan_suite, read_request
from acmap.benchmarks.budget import Budgeting, duration_text, parse_duration
from acmap.benchmarks.execution.slurm.cluster import Cluster
from acmap.benchmarks.execution.sweep import sweep_locally, sweep_on_slurm
from acmap.benchmarks.jobs import Item
from acmap.benchmarks.output import Folder
from acmap.benchmarks.plan import Plan
from acmap.benchmarks.results import Result, Run
from acmap.benchmarks.speeds import Speeds, machine_speeds
from acmap.benchmarks.suite import BUILT_IN_SUITES, DatasetEntry, Suite, load_suite, narrow
from acmap.datasets.catalogue import CATALOGUE
from acmap.datasets.readers.reading import WHERE_KEYS
from acmap.datasets.sources import source_folder
from acmap.datasets.splits import Split
from acmap.engine.settings import DEFAULT_SEED, Encoding, Machine
from acmap.methods import paper
from acmap.reports.naming import grouped
from acmap.reports.published import published_curve, published_figures
from acmap.reports.verdicts import Verdict, cell_name, judge_final, judge_first_tasks
from acmap.support.arguments import checked_arguments
from acmap.support.documents import read_stored, take
from acmap.support.errors import UserError, bullet_list
from acmap.support.terminal import log

_MOST_FIRST_TASKS = 3
_MAY_BE_SET = {"precision", *WHERE_KEYS, *Machine.model_fields}


@dataclass
class Reproduction:
    speeds: Speeds
    chosen: list[str]  # in the order in which they run
    left_out: dict[str, dict[str, float]]  # by dataset and method, the seconds that each would take alone
    verdicts: list[Verdict] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)

    @property
    def agrees(self) -> bool:
        return all(verdict.agrees for verdict in self.verdicts) and not self.unfinished

    def __str__(self) -> str:
        encoding, training, machine = self.speeds
        lines = [f"{machine}: {encoding:,.1f} images a second encoded, {training:,.1f} trained on."]
        if self.verdicts:
            lines += [line for verdict in self.verdicts for line in _lines(verdict)]
        else:
            lines.append(f"To run:{bullet_list(self.chosen)}" if self.chosen else "Nothing fits the budget.")
        if self.unfinished:
            lines.append(f"Not finished; the same command goes on:{bullet_list(self.unfinished)}")
        if self.left_out:
            lines.append("Left out, with what each would take alone:")
        for place, costs in self.left_out.items():
            listed = "; ".join(f"{method} {duration_text(seconds)}" for method, seconds in costs.items())
            lines.append(textwrap.fill(f"{place}: {listed}", 120, initial_indent="  - ", subsequent_indent="    "))
        return "\n".join(lines)


def _lines(verdict: Verdict) -> list[str]:
    what = f"first {verdict.first_tasks} task(s) only" if verdict.first_tasks else f"final, {verdict.seeds} seed(s)"
    figures = {"measured": verdict.measured, "published": verdict.published, "allowed ±": verdict.allowed}
    return [
        f"{'agrees' if verdict.agrees else 'MISS':<7} {verdict.cell}: {what}",
        *(f"        {name:<10}" + "".join(f"{each:7.2f}" for each in values) for name, values in figures.items()),
        *(f"        Likely cause, {cause}" for cause in verdict.causes),
    ]


@checked_arguments
def reproduce(
    budget: str,
    *,
    datasets: Sequence[str] = (),
    methods: Sequence[str] = (),
    seeds: Sequence[int] = (),
    backbone: str | None = None,
    settings: Settings = None,
    out: Place | None = None,
    cluster: AnyCluster = None,
    dry_run: bool = False,
    data_dir: Place | None = None,
    cache_dir: Place | None = None,
) -> Reproduction:
    """`budget`, such as "2h", is time on one device. It chooses the runs by an estimate, and stops none of them."""
    seconds, settings = parse_duration(budget), _checked(settings or {})
    suite = narrow(_published_suite(), datasets=datasets, methods=methods, seeds=seeds, backbone=backbone)
    suite, folder, request = read_request(suite, out or Path("out/reproduce"), cluster)
    plan_of = partial(plan_suite, folder=folder, data=data_dir, cache=cache_dir)
    plan = plan_of(suite, settings, download=False)
    if not (cells := [item for item in plan.items if _is_published(item.run)]):
        raise UserError("No figure is published for these methods and datasets.")
    budgeting = Budgeting(plan, folder, _speeds(cells[0].run, plan, folder, request))
    costs = budgeting.cheapest_first(cells)
    whole, short = _choose(budgeting, costs, seconds)
    while not (dry_run or datasets) and (lacking := _not_to_be_had([*whole, *(item for item, _ in short)], plan)):
        costs = [(item, cost) for item, cost in costs if item.setups[0].dataset_source != lacking]
        whole, short = _choose(budgeting, costs, seconds)
    chosen = [item.title for item in whole] + [f"{item.title}: first {tasks} task(s)" for item, tasks in short]
    reproduction = Reproduction(budgeting.speeds, chosen, {})
    for item, cost in costs[len(whole) :]:
        reproduction.left_out.setdefault(item.run.place, {})[item.run.label] = cost
    if dry_run or not chosen:
        return reproduction
    log.info("Running:%s", bullet_list(chosen))
    results = []
    for wanted, more in [*([(whole, {})] if whole else []), *(([item], _cut_to(item, n)) for item, n in short)]:
        real = plan_of(_with_datasets_of(suite, wanted), {**settings, **more}, download=True)
        results += _run(_only(real, wanted), folder, request, reproduction.unfinished)
    reproduction.verdicts = _verdicts(results)
    return reproduction


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    if others := [key for key in settings if key.removeprefix("protocol.") not in _MAY_BE_SET]:
        raise UserError(f"The published runs fix {others[0]}. To vary it, use `acmap sweep rivals`.")
    return {"precision": "fast", **settings}


def _published_suite() -> Suite:
    splits = {name: [split, paper.LATER_SPLITS.get(name, split)] for name, split in paper.SPLITS.items()}
    datasets = [DatasetEntry(name=name, splits=splits[name]) for name in splits]
    changes = {"datasets": datasets, "seeds": [DEFAULT_SEED], "timing": None, "landscape": None, "drift": None}
    return load_suite(BUILT_IN_SUITES["rivals"]).model_copy(update=changes)


def _is_published(run: Run) -> bool:
    return any(figure.final for figure in published_figures(run.caption, run.dataset.name, run.split))


def _speeds(run: Run, plan: Plan, folder: Folder, cluster: Cluster | None) -> Speeds:
    measure = partial(machine_speeds, run.backbone.name, take(Encoding, run.protocol), plan.resources.machine)
    if cluster is None:
        log.info("Timing this machine.")
        return measure()
    from acmap.benchmarks.execution.slurm.submit import call_on_a_node

    return call_on_a_node(folder, cluster, measure)


def _choose(
    budgeting: Budgeting, costs: list[tuple[Item, float]], seconds: float
) -> tuple[list[Item], list[tuple[Item, int]]]:
    """The runs to make whole, and those of which to make some first tasks."""
    ordered = [item for item, _ in costs]
    whole, seconds_left = budgeting.fitting(ordered, seconds)
    return whole, _first_tasks(budgeting, ordered[len(whole) :], seconds_left)


def _not_to_be_had(items: list[Item], plan: Plan) -> str | None:
    """Download their datasets. One that fails must not keep the others from being checked."""
    for source in dict.fromkeys(item.setups[0].dataset_source for item in items):
        try:
            source_folder(source, plan.resources.data)
        except UserError as error:
            log.warning("Leaving out the cells of %s. %s", source, error)
            return source
    return None


def _first_tasks(budgeting: Budgeting, left_out: list[Item], seconds: float) -> list[tuple[Item, int]]:
    """The runs whose authors' curve is known, each with as many tasks as still fit."""
    chosen = []
    for item in left_out:
        run = item.run
        if published_curve(run.caption, run.dataset.name, run.split, run.seed):
            [by_task] = replace(budgeting, resumes=False).seconds_by_task([item])
            if fitting := [cost for cost in accumulate(by_task[:_MOST_FIRST_TASKS]) if cost <= seconds]:
                chosen.append((item, len(fitting)))
                seconds -= fitting[-1]
    return chosen


def _cut_to(item: Item, tasks: int) -> dict[str, int]:
    sizes = Split.parse(item.run.split).task_sizes(CATALOGUE[item.run.dataset.name].counts[0])
    return {"max_classes": sum(sizes[:tasks])}


def _with_datasets_of(suite: Suite, items: list[Item]) -> Suite:
    """So that no other is downloaded."""
    sources = {item.setups[0].dataset_source for item in items}
    return suite.model_copy(update={"datasets": [entry for entry in suite.datasets if entry.name in sources]})


def _only(plan: Plan, wanted: list[Item]) -> Plan:
    """Runs that were planned before a download have other ids, but the same titles."""
    by_title = {item.title: item for item in plan.items}
    groups: dict[str, list[Item]] = {}
    for item in (by_title[each.title] for each in wanted):
        groups.setdefault(item.run.place, []).append(item)
    return replace(plan, groups=list(groups.values()))


def _run(plan: Plan, folder: Folder, cluster: Cluster | None, unfinished: list[str]) -> list[Result]:
    outcome = sweep_on_slurm(plan, folder, cluster, wait=True, report=False) if cluster else sweep_locally(plan, folder)
    unfinished += map(str, outcome.unfinished)
    return [read_stored(Result, folder.result_path(item)) for item in plan.items if folder.is_finished(item)]


def _verdicts(results: list[Result]) -> list[Verdict]:
    whole = [result for result in results if not result.protocol["max_classes"]]
    by_cell = grouped(whole, cell_name)
    return [*map(judge_final, by_cell.values()), *(judge_first_tasks(each) for each in results if each not in whole)]
