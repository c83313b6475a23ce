"""What a method remembers, as JSON and tensors."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from acmap.methods.adapter import Adapter


class Stateful:
    """Gives and takes the attributes named in `remembers`."""

    remembers: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Any]:
        """Tensors, adapters, numbers, text and None, in any nesting of lists and dicts."""
        values = {name: getattr(self, name) for name in self.remembers}
        return {name: value.state() if isinstance(value, Stateful) else value for name, value in values.items()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        for name in self.remembers:
            part = getattr(self, name, None)
            if isinstance(part, Stateful):
                part.load_state(state[name])
            else:
                setattr(self, name, state[name])


def pack(state: Mapping[str, Any]) -> tuple[Any, dict[str, Tensor]]:
    """An outline for JSON, and the tensors that it names. A tensor held twice is stored once."""
    tensors: dict[str, Tensor] = {}
    names: dict[int, str] = {}

    def outline(value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            if id(value) not in names:
                names[id(value)] = f"{len(names)}:{path}"
                tensors[names[id(value)]] = value
            return {"tensor": names[id(value)]}
        if isinstance(value, Adapter):
            return {"adapter": {name: outline(weight, f"{path}.{name}") for name, weight in value.weights.items()}}
        if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
            return {"dict": [[key, outline(item, f"{path}.{key}")] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return [outline(item, f"{path}.{position}") for position, item in enumerate(value)]
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(
            f"{path} is a {type(value).__name__}, which cannot be stored. "
            "Keep tensors, adapters, numbers and text, in lists and dicts."
        )

    return outline(state, "state"), tensors


def unpack(outline: Any, tensors: Mapping[str, Tensor]) -> Any:
    adapters: dict[str, Adapter] = {}

    def build(part: Any) -> Any:
        match part:
            case {"tensor": name}:
                return tensors[name]
            case {"adapter": weights}:
                if str(weights) not in adapters:
                    adapters[str(weights)] = Adapter({name: build(weight) for name, weight in weights.items()})
                return adapters[str(weights)]
            case {"dict": items}:
                return {key: build(item) for key, item in items}
            case list():
                return [build(item) for item in part]
        return part

    return build(outline)


def stored_numbers(state: Mapping[str, Any]) -> int:
    return sum(tensor.numel() for tensor in pack(state)[1].values())
