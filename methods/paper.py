"""The papers' weights and their settings for each of their datasets."""

from typing import Any

from pydantic import Field

from acmap.engine.settings import Recipe

PAPER_BACKBONE = "vit_base_patch16_224.augreg_in21k"
PAPER_WEIGHTS = "8459a0b64ef991fefd9e"  # the fingerprint of its model.safetensors
PARITY = "scores match its authors' code, mended"
METHODS = ("simplecil", "aper", "ease", "acmap")
# The settings of ACMap that the paper varies, with their usual values.
ABLATED = {"initial_weight_replacement": True, "centroid_mapping": True, "early_stop": 10}
SPLITS = {
    "cifar100": "B0-Inc5",
    "cub": "B0-Inc10",
    "imagenet-r": "B0-Inc5",
    "imagenet-a": "B0-Inc20",
    "vtab": "B0-Inc10",
    "objectnet": "B0-Inc10",
    "omnibenchmark": "B0-Inc30",
}
LATER_SPLITS = {"imagenet-r": "B0-Inc20", "cifar100": "B0-Inc10"}  # as other papers have them

# The papers leave pixels in [0, 1], although these weights were trained on normalised ones.
PROTOCOL: dict[str, dict[str, Any]] = {
    "cifar100": {"normalize": False},
    "cub": {"normalize": False},
    "imagenet-r": {"normalize": False},
    "imagenet-a": {"normalize": False},
    "vtab": {"normalize": False, "shuffle": False},
    "objectnet": {"normalize": False},
    "omnibenchmark": {"normalize": False},
}

# ACMap and EASE
EVERY_TASK: dict[str, dict[str, Any]] = {
    "cifar100": {"batch_size": 48, "lr": 0.025, "weight_decay": 5e-4},
    "cub": {"batch_size": 32, "lr": 0.008, "weight_decay": 5e-4, "alpha": 0.05},
    "imagenet-r": {"batch_size": 16, "lr": 0.05, "weight_decay": 5e-3},
    "imagenet-a": {"batch_size": 32, "lr": 0.05, "weight_decay": 5e-3},
    "vtab": {"batch_size": 16, "lr": 0.03, "weight_decay": 5e-3, "epochs": 45, "rank": 16},
    "objectnet": {"batch_size": 48, "lr": 0.05, "weight_decay": 5e-3, "epochs": 25, "alpha": 0.2},
    "omnibenchmark": {"batch_size": 16, "lr": 0.01, "weight_decay": 5e-4},
}

# APER, where it departs from FirstTaskRecipe
FIRST_TASK: dict[str, dict[str, Any]] = {"imagenet-r": {"batch_size": 24, "lr": 0.05, "weight_decay": 5e-3}}


class FirstTaskRecipe(Recipe):
    """For methods that train on the first task alone."""

    lr: float = Field(0.01, gt=0)
