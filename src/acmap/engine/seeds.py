"""Seeds that belong to a unit of work, whatever ran before it."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from acmap.support.files import digest


def derive_seed(*parts: int | str) -> int:
    return int(digest(*parts)[:8], 16)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed Python's, numpy's and torch's global generators, and give the caller's back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    on_gpu = torch.cuda.is_initialized()
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if on_gpu else [], device_type="cuda"):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        elif torch.backends.mps.is_available():
            torch.mps.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
