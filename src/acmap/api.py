"""Running and loading benchmarks from Python. The commands call the same functions.

Each imports what it needs when it is called: loading results needs no torch, and a mistake is reported before it.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from acmap.benchmarks.execution.slurm.cluster import DEFAULT_FILE, Cluster, load_cluster
from acmap.benchmarks.execution.slurm.squeue import NO_CONTROLLER, controller_answers
from acmap.benchmarks.execution.status import RunStatus
from acmap.benchmarks.output import Folder
from acmap.benchmarks.results import Result
from acmap.benchmarks.suite import Suite, build_suite, load_suite, narrow, suite_path
from acmap.datasets.catalogue import data_folder
from acmap.reports.results import Results
from acmap.support.arguments import checked_arguments
from acmap.support.errors import UserError, bullet_list
from acmap.support.files import anchored
from acmap.support.terminal import log

if TYPE_CHECKING:
    from acmap.benchmarks.forecast import Forecast
    from acmap.benchmarks.plan import Plan
    from acmap.methods.base import Method

Place = str | PathLike[str]
Settings = Mapping[str, Any] | None
AnySuite = Place | Mapping[str, Any] | Suite
AnyCluster = Literal["local", "slurm"] | Place | Mapping[str, Any] | Cluster | None


@checked_arguments
def run(
    method: "str | type[Method]",
    dataset: Place,
    split: str | Sequence[int],
    *,
    backbone: Place | None = None,
    seed: int | None = None,
    settings: Settings = None,
    out: Place | None = None,
    force: bool = False,
    data_dir: Place | None = None,
    cache_dir: Place | None = None,
    on_failure: Callable[[RunStatus], None] | None = None,
) -> Result:
    """Run one method in this process, unless its result is in `out` (by default out/run) already.

    `method` is a name, "FILE.py:Class" or a class. What it raises is raised here, after `on_failure` has been told.
    """
    suite = build_suite(_plain({"methods": method, "datasets": dataset}), "Bad option")
    split = split if isinstance(split, str) else str(_plain(split))
    suite = narrow(suite, splits=[split], seeds=[] if seed is None else [_plain(seed)], backbone=_plain(backbone))
    folder = Folder(Path(out or "out/run"))
    plan = plan_suite(suite, settings, folder, data_dir, cache_dir, download=True, force=force)
    from acmap.benchmarks.execution.sweep import run_here

    if isinstance(outcome := run_here(plan, folder), Result):
        return outcome
    if on_failure:
        on_failure(outcome)
    raise outcome.error if isinstance(outcome.error, Exception) else RuntimeError(outcome.detail)


@checked_arguments
def sweep(
    suite: AnySuite,
    *,
    out: Place | None = None,
    settings: Settings = None,
    cluster: AnyCluster = None,
    force: bool = False,
    wait: bool = True,
    report: bool = False,
    data_dir: Place | None = None,
    cache_dir: Place | None = None,
) -> Results:
    """Run what is not finished of a suite, and give its results. `out` is by default out/SUITE.

    `suite` is a name, a file, or a mapping of the same keys, whose methods may be classes. `cluster` is "slurm", a
    cluster file, or a mapping of its keys. `report` builds the report; on SLURM, in a job that follows the others.
    A run that fails is warned of and listed in `Results.missing`; it does not stop the others.
    """
    chosen, folder, request = read_request(suite, out, cluster)
    if request and not controller_answers():
        raise UserError(NO_CONTROLLER)
    plan = plan_suite(chosen, settings, folder, data_dir, cache_dir, download=True, force=force)
    from acmap.benchmarks.execution.sweep import sweep_locally, sweep_on_slurm

    outcome = (
        sweep_on_slurm(plan, folder, request, wait=wait, report=report) if request else sweep_locally(plan, folder)
    )
    if outcome.unfinished and (wait or not request):
        log.warning("%d did not finish:%s", len(outcome.unfinished), bullet_list(list(map(str, outcome.unfinished))))
    results = Results([folder], plan.items, outcome)
    if report and not request:
        results.report()
    return results


@checked_arguments
def dry_run(
    suite: AnySuite,
    *,
    out: Place | None = None,
    settings: Settings = None,
    cluster: AnyCluster = None,
    force: bool = False,
    data_dir: Place | None = None,
    cache_dir: Place | None = None,
) -> "Forecast":
    """What `sweep` would do. It downloads and changes nothing."""
    chosen, folder, request = read_request(suite, out, cluster)
    plan = plan_suite(chosen, settings, folder, data_dir, cache_dir, download=False, force=force)
    from acmap.benchmarks.forecast import forecast

    return forecast(plan, folder, request)


@checked_arguments
def load_results(*folders: Place, all_versions: bool = False) -> Results:
    """The results in the output folders of runs and sweeps."""
    if not folders or not all(isinstance(folder, str | PathLike) for folder in folders):
        raise UserError("Give the output folder of a run or a sweep, or several as separate arguments.")
    return Results([Folder.existing(Path(folder)) for folder in folders], all_versions=all_versions)


def read_cluster(file: Place | None = None, flags: Settings = None) -> Cluster:
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE.absolute()
        log.info("Using the cluster file %s", file)
    return load_cluster(anchored(file) if file else None, dict(flags or {}))


def read_request(suite: AnySuite, out: Place | None, cluster: AnyCluster) -> tuple[Suite, Folder, Cluster | None]:
    name = "sweep"
    if isinstance(suite, Mapping):
        suite = build_suite(_plain(suite), "Bad suite")
    elif not isinstance(suite, Suite):
        path = suite_path(str(suite))
        name, suite = path.stem, load_suite(path)
    folder = Folder(Path(out or Path("out") / name))
    if cluster is None or cluster == "local":
        return suite, folder, None
    from acmap.benchmarks.execution.slurm.submit import check_folder

    check_folder(folder)
    if isinstance(cluster, Mapping):
        return suite, folder, read_cluster(flags=cluster)
    if not isinstance(cluster, Cluster):
        cluster = read_cluster(None if cluster == "slurm" else cluster)
    return suite, folder, cluster


def _plain(value: Any) -> Any:
    """As a suite file would hold it: paths and classes become text."""
    if isinstance(value, type):
        from acmap.methods.registry import source_of

        return source_of(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, PathLike) else value


def plan_suite(
    suite: Suite, settings: Settings, folder: Folder, data: Place | None, cache: Place | None, **how: bool
) -> "Plan":
    from acmap.benchmarks.plan import make_plan

    data, cache = data_folder(Path(data) if data else None), anchored(cache) if cache else folder.cache
    return make_plan(suite, _plain(settings or {}), data, cache, **how)
