"""A suite with every scenario, on generated images."""

from pathlib import Path

from commands import write_suite
from tiny import write_classes, write_dataset

DOMAINS = {"name": "domains", "splits": "domains", "settings": {"layout": "{domain}/{split}/{class}"}}


def write_domains():
    for number, domain in enumerate(("art", "photo", "sketch")):
        write_classes(Path("domains", domain, "train"), list("abc"), 4 + number, first_number=10 * number)
        write_classes(Path("domains", domain, "test"), list("abc"), 4, first_number=500 + 10 * number)


def write_scenarios(shapes, backbone, methods, **keys):
    write_domains()
    write_dataset(Path("other"), 3, first_label=20)
    datasets = [
        DOMAINS,
        {"name": shapes, "splits": ["B4-Inc2", "3,1,4", "Uneven-3"]},
        {"name": shapes, "splits": "B4-Inc2", "settings": {"imbalance": 0.25}},
        {"name": shapes, "splits": "B4-Inc2", "settings": {"imbalance": 0.25, "imbalance_order": "shuffled"}},
        {"name": shapes, "splits": "B4-Inc2", "settings": {"shots": 2, "shots_by_seed": True}},
        {"name": f"{shapes}+other", "splits": "datasets"},
    ]
    return write_suite("suite.toml", backbone, datasets, methods, **keys)
