"""How `max_gap` of acmap-bank was settled. It reads no test image.

For each candidate, the router sorts the tasks using three quarters of each class's training images, and then routes
the other quarter. A good value opens no domain that the router cannot tell from the others.

    python docs/scripts/bank_threshold.py DATASET --split B0-Inc5 [--split ...] [--in-order]
"""

from dataclasses import replace
from typing import Annotated

import torch
import typer

from acmap.datasets.catalogue import data_folder
from acmap.datasets.sampling import fixed_partition
from acmap.datasets.sources import open_dataset, resolve_source
from acmap.datasets.splits import Split
from acmap.datasets.tasks import Selection, TaskData, make_tasks
from acmap.engine.backbone.weights import find_weights
from acmap.engine.cache import Cache
from acmap.engine.settings import Encoding, Machine
from acmap.engine.task import Task
from acmap.engine.torch_engine import Engine
from acmap.engine.workbench import Workbench
from acmap.methods.bank import ACMapBank
from acmap.methods.parts.router import Router

DEFAULTS = ACMapBank.Settings()
CANDIDATES = (0.025, 0.05, 0.1, 0.3)


def judge(bench: Workbench, tasks: list[TaskData], max_gap: float) -> str:
    router, domains, gaps = Router(bench, max_gap, 8, DEFAULTS.route_after, DEFAULTS.chance_margin), [], []
    for task in tasks:
        domains.append(router.admit(Task.of(task)))
        gaps += sorted(router.gaps)[:1]
    routed = [router.domain_of_class[router.score(task.test.images).argmax(1)] for task in tasks]
    right = torch.cat([found == domain for found, domain in zip(routed, domains, strict=True)]).float().mean()
    nearest = " ".join(f"{gap:.2f}" for gap in sorted(gaps, reverse=True)[:7])
    return f"max_gap {max_gap:<4}  {max(domains) + 1} domain(s)  {right:6.1%} routed right  largest gaps {nearest}"


def main(
    dataset: str,
    split: Annotated[list[str], typer.Option()],
    in_order: bool = False,
    seed: int = 1993,
    backbone: str = "facebook/dinov2-small",
    image_size: int = 56,
    per_class: int | None = None,
) -> None:
    whole = open_dataset(resolve_source(dataset), data_folder())
    parts = [
        fixed_partition(samples, len(samples) // 4)
        for samples in (fixed_partition(each, per_class)[0] for each in whole.train)
    ]
    held_out = replace(whole, train=[part[1] for part in parts], test=[part[0] for part in parts])
    engine = Engine.load(
        find_weights(backbone), Encoding(image_size=image_size, crop_ratio=1, precision="fast"), Machine()
    )
    bench = Workbench(engine, Cache(), seed)
    for name in split:
        tasks = make_tasks(held_out, Split.parse(name), seed, Selection(shuffle=not in_order))
        for max_gap in CANDIDATES:
            print(whole.name, name, judge(bench, tasks, max_gap), flush=True)


if __name__ == "__main__":
    typer.run(main)
