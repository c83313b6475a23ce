"""An adapter's weights as a value."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor


class Adapter:
    """Weights by name, such as `blocks.0.down.weight`. Treat it as read-only: it is known by its content."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        names = sorted(weights)
        # One vector, so that switching adapters is one copy.
        self.vector = torch.cat([weights[name].detach().flatten() for name in names]).float().cpu()
        parts = self.vector.split([weights[name].numel() for name in names])
        self.weights = {name: part.view(weights[name].shape) for name, part in zip(names, parts, strict=True)}

    @staticmethod
    def mix(adapters: Sequence["Adapter"], shares: Sequence[float]) -> "Adapter":
        """The weighted sum, element by element."""
        pairs = list(zip(adapters, shares, strict=True))
        names = adapters[0].weights
        return Adapter({n: torch.stack([share * each.weights[n] for each, share in pairs]).sum(0) for n in names})

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.vector.numpy().data).hexdigest()[:20]

    @cached_property
    def form(self) -> tuple[str, int]:
        """The kind and the rank."""
        name = next(name for name in self.weights if is_down_projection(name))
        return "lora" if "lora" in name else "bottleneck", len(self.weights[name])


def is_down_projection(name: str) -> bool:
    return name.endswith(("down.weight", "lora_A.weight"))
