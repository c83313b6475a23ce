"""`acmap run` and `acmap sweep`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from acmap.cli import options
from acmap.cli.folders import build_and_show_report, describe_standing
from acmap.support.errors import UserError
from acmap.support.terminal import console, log

if TYPE_CHECKING:
    from acmap.benchmarks.execution.slurm.cluster import Cluster
    from acmap.benchmarks.output import Folder
    from acmap.benchmarks.plan import Plan
    from acmap.benchmarks.suite import Suite


class Where(StrEnum):
    local = "local"
    slurm = "slurm"


def run(
    method: Annotated[
        str, Option(metavar="NAME", help="simplecil, aper, ease, acmap, acmap-bank, ranpac, or FILE.py:Class.")
    ],
    dataset: Annotated[str, Option(metavar="NAME_OR_PATH", help="See `acmap data list`; or a folder or archive.")],
    split: Annotated[str, Option(metavar="Bm-Incn", help="Such as B0-Inc5 or B50-Inc10.")],
    backbone: options.Backbone = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: 1993.")] = None,
    assignments: options.Assignments = None,
    out: Annotated[Path, Option(metavar="DIR")] = Path("out/run"),
    device: options.Device = None,
    data_dir: options.DataDir = None,
    cache_dir: options.CacheDir = None,
    skip_bad_images: options.SkipBadImages = False,
    as_json: options.AsJson = False,
) -> None:
    """Run one method on one dataset and split."""
    from acmap.benchmarks.output import Folder
    from acmap.benchmarks.results import Result
    from acmap.benchmarks.suite import build_suite, narrow

    suite = build_suite({"methods": method, "datasets": dataset}, "Bad option")
    suite = narrow(suite, splits=[split], seeds=[] if seed is None else [seed], backbone=backbone)
    folder, settings = Folder(out), options.settings_from(assignments, device, skip_bad_images)
    with redirect_stdout(sys.stderr):  # A user's method may print.
        from acmap.benchmarks.execution.sweep import run_here

        plan = _plan(suite, settings, folder, data_dir, cache_dir, download=True)
        result = run_here(plan, folder)
    if not isinstance(result, Result):
        console.print(describe_standing(result), style="red")
        raise Exit(1)
    top1 = [task.top1 for task in result.tasks]
    if as_json:
        options.print_json({"top1": top1, **result.model_dump(mode="json")})
        return
    print(f"{result.title}, on {result.backbone.name}")
    print("Top-1 after each task:", *("-" if value is None else f"{value:.2f}" for value in top1))
    print(f"Average {result.average:.2f}, final {result.final:.2f}")
    print(f"Result: {folder.result_path(plan.items[0])}")


def sweep(
    suite: Annotated[str, Argument(metavar="SUITE", help="quick, cpu, paper, extended, or a TOML file.")],
    assignments: options.Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: out/SUITE.")] = None,
    dataset: Annotated[list[str] | None, Option(metavar="NAME_OR_PATH", help="Only this one. Repeatable.")] = None,
    method: Annotated[list[str] | None, Option(metavar="NAME", help="Only this one. Repeatable.")] = None,
    seed: Annotated[list[int] | None, Option(metavar="N", help="Only this one. Repeatable.")] = None,
    split: Annotated[list[str] | None, Option(metavar="Bm-Incn", help="Only this one. Repeatable.")] = None,
    add_split: Annotated[list[str] | None, Option(metavar="Bm-Incn", help="This one too. Repeatable.")] = None,
    backbone: options.Backbone = None,
    cluster: Annotated[Where | None, Option(help="Default: local, or slurm if it is given settings.")] = None,
    cluster_file: Annotated[Path | None, Option(metavar="FILE", help="Default: ./cluster.toml, if there.")] = None,
    slurm: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A key of the cluster file.")] = None,
    wait: Annotated[bool, Option("--wait", help="Follow the SLURM jobs until they end.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the work; download and run nothing.")] = False,
    no_report: Annotated[bool, Option("--no-report", help="Do not build the report.")] = False,
    device: options.Device = None,
    data_dir: options.DataDir = None,
    cache_dir: options.CacheDir = None,
    skip_bad_images: options.SkipBadImages = False,
    as_json: options.AsJson = False,
) -> None:
    """Run what is not finished of a suite, here or on SLURM, and build its report."""
    from acmap.benchmarks.output import Folder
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
    folder, settings = (
        Folder(out or Path("out") / path.stem),
        options.settings_from(assignments, device, skip_bad_images),
    )
    on_slurm = cluster == Where.slurm or (cluster is None and bool(cluster_file or slurm))
    request = _cluster(cluster_file, slurm or [], folder, must_answer=not dry_run) if on_slurm else None
    with redirect_stdout(sys.stderr):
        plan = _plan(chosen, settings, folder, data_dir, cache_dir, download=not dry_run)
    if dry_run:
        from acmap.benchmarks.forecast import forecast

        planned = forecast(plan, folder)
        options.print_json(asdict(planned)) if as_json else print(planned)
    else:
        _carry_out(plan, folder, request, wait=wait, report=not no_report, as_json=as_json)


def _plan(
    suite: "Suite", settings: dict[str, Any], folder: "Folder", data: Path | None, cache: Path | None, *, download: bool
) -> "Plan":
    from acmap.benchmarks.plan import make_plan
    from acmap.datasets.catalogue import data_folder

    cache = cache.expanduser().absolute() if cache else folder.cache
    return make_plan(suite, settings, data_folder(data), cache, download=download)


def _cluster(file: Path | None, flags: list[str], folder: "Folder", *, must_answer: bool) -> "Cluster":
    from acmap.benchmarks.execution.slurm.cluster import DEFAULT_FILE, load_cluster
    from acmap.benchmarks.execution.slurm.squeue import controller_answers
    from acmap.benchmarks.execution.slurm.submit import check_folder
    from acmap.support.documents import parse_assignments

    if file is None and DEFAULT_FILE.exists():
        log.info("Using the cluster file %s", file := DEFAULT_FILE.absolute())
    cluster = load_cluster(file, parse_assignments(flags, numbers=False))
    check_folder(folder)
    if must_answer and not controller_answers():
        raise UserError("No SLURM controller answers `scontrol ping`. Use a login node, or pass --cluster local.")
    return cluster


def _carry_out(
    plan: "Plan", folder: "Folder", cluster: "Cluster | None", *, wait: bool, report: bool, as_json: bool
) -> None:
    from acmap.benchmarks.execution.sweep import sweep_locally, sweep_on_slurm

    try:
        outcome = (
            sweep_on_slurm(plan, folder, cluster, wait=wait, report=report) if cluster else sweep_locally(plan, folder)
        )
    except KeyboardInterrupt:
        console.print("Interrupted. The same command goes on from here." + (" SLURM jobs run on." if cluster else ""))
        raise Exit(130) from None
    detached = bool(cluster and not wait and outcome.unfinished)
    if detached:
        log.info("Follow it with `acmap status %s`. The report will be in %s.", folder.path, folder.report)
    elif report:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            build_and_show_report([folder], folder.report)
    failures = [] if detached else outcome.unfinished
    for standing in failures:
        console.print(describe_standing(standing), style="red")
    if as_json:
        options.print_json(
            {
                "runs": sum(item.kind == "run" for item in plan.items),
                "jobs": len(outcome.jobs),
                "unfinished": len(outcome.unfinished),
                "image_passes": outcome.spent_passes(folder, analyses=False),
                "analysis_passes": outcome.spent_passes(folder, analyses=True),
                "out": str(folder.path),
            }
        )
    if failures:
        console.print(f"{len(failures)} did not finish. The same command tries them again.", style="red")
        raise Exit(1)
