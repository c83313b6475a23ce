"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting. Repeat for more.")]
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
        settings["device"] = device
    if skip_bad_images:
        settings["skip_bad_images"] = True
    return settings


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))
