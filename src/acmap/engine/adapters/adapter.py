"""An adapter's weights: as a value, and as parameters to train."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from acmap.support.files import digest

Form = tuple[str, int]  # the kind and the rank


class Adapter:
    """Weights by name, such as `blocks.0.down.weight`. Treat it as read-only: it is known by its content."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._shapes = {name: tuple(weights[name].shape) for name in sorted(weights)}
        # One vector, so that sending an adapter to a device is one copy.
        self.vector = torch.cat([weights[name].detach().flatten() for name in self._shapes]).float().cpu()
        self.weights = self.unflatten(self.vector)

    def __deepcopy__(self, memo: object) -> "Adapter":
        return self

    @staticmethod
    def mix(adapters: Sequence["Adapter"], shares: Sequence[float]) -> "Adapter":
        """The weighted sum, element by element."""
        vectors = [share * adapter.vector for adapter, share in zip(adapters, shares, strict=True)]
        return adapters[0].with_vector(torch.stack(vectors).sum(0))

    def with_vector(self, vector: Tensor) -> "Adapter":
        """An adapter of this shape with other values, laid out as in `self.vector`."""
        return Adapter(self.unflatten(vector))

    def trainable(self, dropout: float = 0.1) -> "TrainableAdapter":
        return TrainableAdapter(self, dropout)

    def unflatten(self, vector: Tensor) -> dict[str, Tensor]:
        parts = vector.split([torch.Size(shape).numel() for shape in self._shapes.values()])
        return {name: part.view(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)}

    @cached_property
    def values_key(self) -> str:
        return hashlib.sha256(self.vector.numpy().data).hexdigest()[:20]

    @cached_property
    def key(self) -> str:
        return digest(self.values_key, self._shapes)

    @cached_property
    def form(self) -> Form:
        return _form(self.weights)


class TrainableAdapter(nn.Module):
    """A copy of an adapter as parameters. Its dropout is on while it is in training mode."""

    def __init__(self, start: Adapter, dropout: float) -> None:
        super().__init__()
        self.names, self.dropout = list(start.weights), dropout
        self.values = nn.ParameterList(weight.clone() for weight in start.weights.values())

    @property
    def weights(self) -> dict[str, Tensor]:
        return dict(zip(self.names, self.values, strict=True))

    @property
    def form(self) -> Form:
        return _form(self.weights)

    def frozen(self) -> Adapter:
        """Its present weights, as a value."""
        return Adapter(self.weights)


def is_down_projection(name: str) -> bool:
    return name.endswith(("down.weight", "lora_A.weight"))


def is_up_projection(name: str) -> bool:
    return name.endswith(("up.weight", "lora_B.weight"))


def _form(weights: Mapping[str, Tensor]) -> Form:
    name = next(name for name in weights if is_down_projection(name))
    return "lora" if "lora" in name else "bottleneck", len(weights[name])
