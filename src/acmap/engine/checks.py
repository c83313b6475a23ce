"""Holding an engine's features and training against the stock fp32 forward on the CPU."""

import copy
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from acmap.engine import devices
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.backbone.build import build_backbone, is_plain_vit
from acmap.engine.backbone.weights import Weights
from acmap.engine.seeds import seeded_globals
from acmap.engine.settings import Encoding, Machine, Recipe
from acmap.engine.stock import StockEngine
from acmap.engine.torch_engine import Engine
from acmap.engine.training import TrainingHead
from acmap.support.errors import DeviceError, describe
from acmap.support.terminal import log

# The largest relative errors that pass. A lost adapter or a lost gradient gives an error of 1.
_LIMITS = {
    "fp32": {"features": 1e-3, "adapter's effect": 0.01, "training": 0.02},
    "bf16": {"features": 0.08, "adapter's effect": 0.25, "training": 0.35},
}
_RECIPE = Recipe(epochs=2, batch_size=2, lr=0.01, weight_decay=0, dropout=0)


@dataclass(frozen=True)
class Verdict:
    errors: dict[str, float]  # relative to the size of the right answer
    problem: str  # empty if it passed


class Reference:
    """What the CPU computes for two made-up images under a random adapter."""

    def __init__(self, vit: Any, encoding: Encoding) -> None:
        exact = encoding.model_copy(update={"precision": "fp32"})
        engine = StockEngine(copy.deepcopy(vit), "", exact, Machine(device="cpu", compile=False))
        generator, blank = torch.Generator().manual_seed(0), engine.initial_adapter(_RECIPE, 0)
        blotches = torch.rand(_RECIPE.batch_size, 3, 6, 6, generator=generator)
        self._pixels = (255 * functional.interpolate(blotches, encoding.image_size, mode="bilinear")).to(torch.uint8)
        noise = torch.randn(blank.vector.shape, generator=generator)
        for strength in (0.01, 0.02, 0.04, 0.08, 0.16, 0.32):  # Rounding must be small beside the adapter's effect.
            self._adapter = blank.with_vector(blank.vector + strength * noise)
            frozen, adapted = engine.encode(self._pixels, [None, self._adapter]).unbind(1)
            if _relative_error(adapted, frozen) > 0.15:
                break
        self._expected = self._observe(engine)

    def judge(self, engine: Engine) -> Verdict:
        try:
            found = self._observe(engine)
        except Exception as error:  # A missing compiler, a missing kernel and a full GPU each fail their own way.
            return Verdict({}, describe(error))
        errors = {name: _relative_error(found[name], expected) for name, expected in self._expected.items()}
        wrong = [name for name, error in errors.items() if not error <= _LIMITS[engine.precision][name]]
        return Verdict(errors, "; ".join(f"{name} off by {errors[name]:.1%}" for name in wrong))

    def _observe(self, engine: Engine) -> dict[str, Tensor]:
        features = engine.encode(self._pixels, [None, self._adapter])
        with seeded_globals(0, engine.device):
            batch = self._pixels.to(engine.device), torch.arange(len(self._pixels), device=engine.device)
            trained: Adapter = engine.fit(self._adapter, TrainingHead(2, engine.width), repeat(batch), 2, _RECIPE)
        effect = features[:, 1] - features[:, 0]
        return {"features": features, "adapter's effect": effect, "training": trained.vector - self._adapter.vector}


def _relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


def describe_path(engine: Engine) -> str:
    return f"{'compiled' if engine.compiled else 'plain'} {engine.precision}"


def checked_engine(weights: Weights, encoding: Encoding, machine: Machine) -> Engine:
    """On an accelerator, or compiled: the fastest path that passes the check, with a note of any that did not."""
    vit = build_backbone(weights, encoding.image_size)
    device = devices.usable_device(machine.device)
    if (device.type == "cpu" and not machine.compile) or not is_plain_vit(vit):  # Any other runs as timm has it.
        return Engine(vit, weights.fingerprint, encoding, machine)
    reference, tried, notes = Reference(vit, encoding), set(), []
    for precision, compiled in ((encoding.precision, machine.compile), (encoding.precision, False), ("fp32", False)):
        chosen = encoding.model_copy(update={"precision": precision}), machine.model_copy(update={"compile": compiled})
        try:
            engine = Engine(vit, weights.fingerprint, *chosen)
        except RuntimeError as error:
            raise DeviceError(f"The backbone cannot be put on {device} ({describe(error)}).") from None
        if (path := describe_path(engine)) in tried:
            continue
        tried.add(path)
        if problem := reference.judge(engine).problem:
            notes.append(f"The {path} path failed its check on {device} ({problem}).")
            continue
        if notes:
            notes.append(f"The {path} path is used.")
            engine.notes = [*engine.notes, *notes]
            log.warning("%s", " ".join(notes))
        return engine
    raise DeviceError(f"{' '.join(notes)} `acmap doctor` tells more.")
