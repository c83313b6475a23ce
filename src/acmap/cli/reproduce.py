"""`acmap reproduce`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from acmap.cli import options
from acmap.cli.running import interruptible


def reproduce(
    budget: Annotated[str, Option(metavar="TIME", help="Time on one device, such as 20m or 6h.")] = "1h",
    dataset: Annotated[list[str] | None, Option(metavar="NAME[=COPY]", help="Only this one. Repeatable.")] = None,
    method: Annotated[list[str] | None, Option(metavar="NAME", help="Only this one. Repeatable.")] = None,
    seed: Annotated[list[int] | None, Option(metavar="N", help="Default: 1993. Repeatable.")] = None,
    backbone: options.Backbone = None,
    assignments: options.Assignments = None,
    out: Annotated[Path, Option(metavar="DIR")] = Path("out/reproduce"),
    cluster: options.OnCluster = None,
    cluster_file: options.ClusterFile = None,
    slurm: options.SlurmKeys = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Time the machine and show what would run.")] = False,
    device: options.Device = None,
    data_dir: options.DataDir = None,
    cache_dir: options.CacheDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Run the published cells that fit a time budget, and print measured beside published."""
    from acmap import reproduction

    request = options.cluster_from(cluster, cluster_file, slurm)
    with redirect_stdout(sys.stderr), interruptible(" SLURM jobs run on." if request else ""):
        found = reproduction.reproduce(
            budget,
            datasets=dataset or [],
            methods=method or [],
            seeds=seed or [],
            backbone=backbone,
            settings=options.settings_from(assignments, device),
            out=out,
            cluster=request,
            dry_run=dry_run,
            data_dir=data_dir,
            cache_dir=cache_dir,
        )
    if as_json:
        options.print_json({**asdict(found), "speeds": found.speeds._asdict()})
    else:
        print(found)
    raise Exit(0 if found.agrees else 1)
