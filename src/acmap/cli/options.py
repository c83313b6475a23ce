"""Options that several commands share."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from acmap.benchmarks.execution.slurm.cluster import Cluster


class Where(StrEnum):
    local = "local"
    slurm = "slurm"


OnCluster = Annotated[Where | None, Option(help="Default: local, or slurm if it is given settings.")]
ClusterFile = Annotated[Path | None, Option(metavar="FILE", help="Default: ./cluster.toml, if there.")]
SlurmKeys = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A key of the cluster file.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, or METHOD.KEY=VALUE for one method. Repeatable."),
]
Backbone = Annotated[
    str | None, Option(metavar="NAME_OR_PATH", help="A timm tag, a Hugging Face ViT or DINOv2, or local weights.")
]
Device = Annotated[str | None, Option(metavar="NAME", help="auto (the default), cpu, mps, cuda or cuda:N.")]
DataDir = Annotated[
    Path | None, Option(metavar="DIR", help="Where datasets are kept. Default: $ACMAP_DATA, or ~/.cache/acmap/data.")
]
CacheDir = Annotated[Path | None, Option(metavar="DIR", help="Where shared work is kept. Default: cache/ in --out.")]
SkipBadImages = Annotated[bool, Option("--skip-bad-images", help="Leave out unreadable images, naming them.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON to standard output.")]


def settings_from(assignments: list[str] | None, device: str | None, skip_bad_images: bool = False) -> dict[str, Any]:
    from acmap.support.documents import parse_assignments

    settings = parse_assignments(assignments or [])
    if device:
        settings["protocol.device"] = device
    if skip_bad_images:
        settings["skip_bad_images"] = True
    return settings


def cluster_from(where: Where | None, file: Path | None, keys: list[str] | None) -> "Cluster | None":
    from acmap.api import read_cluster
    from acmap.support.documents import parse_assignments

    on_slurm = where == Where.slurm or (where is None and bool(file or keys))
    return read_cluster(file, parse_assignments(keys or [], numbers=False)) if on_slurm else None


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))
