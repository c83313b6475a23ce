"""Seeds that belong to a unit of work, whatever ran before it."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from acmap.support.files import digest


def derive_seed(*parts: int | str) -> int:
    return int(digest(*parts)[:8], 16)


def _accelerator_generator(device: torch.device) -> torch.Generator | None:
    if device.type == "cuda":
        torch.cuda.init()
        return torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
    return torch.mps._get_default_mps_generator() if device.type == "mps" else None


@contextmanager
def seeded_globals(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed Python's, numpy's and torch's global generators, the device's too, and give the caller's back afterwards."""
    generators = [each for each in (torch.default_generator, device and _accelerator_generator(device)) if each]
    python_state, numpy_state, states = random.getstate(), np.random.get_state(), [g.get_state() for g in generators]
    random.seed(seed)
    np.random.seed(seed)
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
