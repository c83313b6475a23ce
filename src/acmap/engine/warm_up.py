"""Work that a device does once for each new kind of pass: compiling it, and planning its kernels."""

import time
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from acmap.engine import devices
from acmap.engine.seeds import seeded_globals


class WarmUp:
    """Rehearses each kind and size of pass before its first real use, and keeps that time apart."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seen: set[Hashable] = set()
        self.seconds = 0.0

    def before(self, kind: Hashable, run: Callable[[], Tensor], inputs: Sequence[Tensor]) -> None:
        """`inputs` are all the tensors that a gradient could reach."""
        trained = [each for each in inputs if each.requires_grad and torch.is_grad_enabled()]
        signature = kind, len(trained), *(each.shape for each in inputs)
        if signature in self._seen:
            return
        devices.synchronise(self._device)
        started = time.perf_counter()
        with seeded_globals(0, self._device):  # Dropout must draw the same whether or not there was a rehearsal.
            output = run()
            if output.requires_grad:
                torch.autograd.grad(output.sum(), trained, allow_unused=True)
        devices.synchronise(self._device)
        self._seen.add(signature)
        self.seconds += time.perf_counter() - started
