"""`acmap run` and `acmap sweep`."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from acmap.cli import options
from acmap.cli.folders import build_and_show_report
from acmap.support.terminal import console, log

if TYPE_CHECKING:
    from acmap.benchmarks.execution.status import RunStatus
    from acmap.reports.results import Results

Force = Annotated[bool, Option("--force", help="Run again what is finished, with nothing from the cache.")]


def run(
    method: Annotated[str, Option(metavar="NAME", help="See `acmap methods`; or FILE.py:Class.")],
    dataset: Annotated[list[str], Option(metavar="NAME_OR_PATH", help="See `acmap data list`; a folder; or a+b+c.")],
    split: Annotated[str, Option(metavar="SPLIT", help="B0-Inc5, B50-Inc10, 4,2,3, Uneven-10, domains or datasets.")],
    backbone: options.Backbone = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: 1993.")] = None,
    assignments: options.Assignments = None,
    out: Annotated[Path, Option(metavar="DIR")] = Path("out/run"),
    device: options.Device = None,
    data_dir: options.DataDir = None,
    cache_dir: options.CacheDir = None,
    skip_bad_images: options.SkipBadImages = False,
    as_json: options.AsJson = False,
    force: Force = False,
    debug: Annotated[bool, Option("--pdb", help="Open the debugger at a failure.")] = False,
) -> None:
    """Run one method on one dataset and split."""
    from acmap import api
    from acmap.benchmarks.output import Folder

    def on_failure(status: "RunStatus") -> None:
        console.print(str(status), style="red")
        if debug and status.error:
            import pdb

            traceback.print_exception(status.error)
            pdb.post_mortem(status.error.__traceback__)
        raise Exit(1)

    if len(dataset) > 1:
        log.warning("Only the last --dataset is run. For datasets in a row, write %s.", "+".join(dataset))
    settings = options.settings_from(assignments, device, skip_bad_images)
    with redirect_stdout(sys.stderr), interruptible():  # A user's method may print.
        result = api.run(
            method,
            dataset[-1],
            split,
            backbone=backbone,
            seed=seed,
            settings=settings,
            out=out,
            force=force,
            data_dir=data_dir,
            cache_dir=cache_dir,
            on_failure=on_failure,
        )
    top1 = [task.top1 for task in result.tasks]
    if as_json:
        options.print_json({"top1": top1, **result.model_dump(mode="json")})
        return
    print(f"{result.title}, on {result.backbone.name}")
    print("Top-1 after each task:", *("-" if value is None else f"{value:.2f}" for value in top1))
    print(f"Average {result.average:.2f}, final {result.final:.2f}")
    print(f"Result: {Folder(out).runs / result.id}.json")


def sweep(
    suite: Annotated[
        str, Argument(metavar="SUITE", help="quick, cpu, paper, rivals, extended, scenarios, fewshot, or a TOML file.")
    ],
    assignments: options.Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: out/SUITE.")] = None,
    dataset: Annotated[list[str] | None, Option(metavar="NAME_OR_PATH", help="Only this one. Repeatable.")] = None,
    method: Annotated[list[str] | None, Option(metavar="NAME", help="Only this one. Repeatable.")] = None,
    seed: Annotated[list[int] | None, Option(metavar="N", help="Only this one. Repeatable.")] = None,
    split: Annotated[list[str] | None, Option(metavar="Bm-Incn", help="Only this one. Repeatable.")] = None,
    add_split: Annotated[list[str] | None, Option(metavar="Bm-Incn", help="This one too. Repeatable.")] = None,
    backbone: options.Backbone = None,
    cluster: options.OnCluster = None,
    cluster_file: options.ClusterFile = None,
    slurm: options.SlurmKeys = None,
    wait: Annotated[bool, Option("--wait", help="Follow the SLURM jobs until they end.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the work; download and run nothing.")] = False,
    no_report: Annotated[bool, Option("--no-report", help="Do not build the report.")] = False,
    device: options.Device = None,
    data_dir: options.DataDir = None,
    cache_dir: options.CacheDir = None,
    skip_bad_images: options.SkipBadImages = False,
    as_json: options.AsJson = False,
    force: Force = False,
) -> None:
    """Run what is not finished of a suite, here or on SLURM, and build its report."""
    from acmap import api
    from acmap.benchmarks.suite import load_suite, narrow, suite_path

    path = suite_path(suite)
    chosen = narrow(
        load_suite(path),
        datasets=dataset or [],
        methods=method or [],
        seeds=seed or [],
        splits=split or [],
        added_splits=add_split or [],
        backbone=backbone,
    )
    request = options.cluster_from(cluster, cluster_file, slurm)
    settings = options.settings_from(assignments, device, skip_bad_images)
    asked: dict[str, Any] = {"out": out or Path("out") / path.stem, "settings": settings, "cluster": request}
    asked |= {"force": force, "data_dir": data_dir, "cache_dir": cache_dir}
    if dry_run:
        with redirect_stdout(sys.stderr):
            planned = api.dry_run(chosen, **asked)
        if as_json:
            options.print_json(asdict(planned))
        else:
            print(planned)
        return
    with redirect_stdout(sys.stderr), interruptible(" SLURM jobs run on." if request else ""):
        results = api.sweep(chosen, wait=wait, report=bool(request) and not no_report, **asked)
    _conclude(results, detached=bool(request and not wait), report=not no_report, as_json=as_json)


@contextmanager
def interruptible(remark: str = "") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        console.print(f"Interrupted. The same command goes on from here.{remark}")
        raise Exit(130) from None


def _conclude(results: "Results", *, detached: bool, report: bool, as_json: bool) -> None:
    [folder], outcome = results.folders, results.outcome
    if detached and outcome.unfinished:
        log.info("Follow it with `acmap status %s`. The report will be in %s.", folder.path, folder.report)
    elif report:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            build_and_show_report([folder], folder.report)
    if as_json:
        options.print_json(
            {
                "runs": sum(item.kind == "run" for item in results.planned or ()),
                "jobs": len(outcome.jobs),
                "unfinished": len(outcome.unfinished),
                "image_passes": outcome.spent_passes(folder, analyses=False),
                "analysis_passes": outcome.spent_passes(folder, analyses=True),
                "out": str(folder.path),
            }
        )
    if outcome.unfinished and not detached:
        console.print(f"{len(outcome.unfinished)} did not finish. The same command tries them again.", style="red")
        raise Exit(1)
