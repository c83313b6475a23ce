"""What a method remembers, as JSON and tensors."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from acmap.engine.adapters.adapter import Adapter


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
    found: dict[int, tuple[str, Tensor]] = {}
    return _outline(state, "state", found), dict(found.values())


# Not closures: a recursive closure is a reference cycle, which would keep huge tensors alive.
def _outline(value: Any, path: str, found: dict[int, tuple[str, Tensor]]) -> Any:
    if isinstance(value, Tensor):
        return {"tensor": found.setdefault(id(value), (f"{len(found)}:{path}", value))[0]}
    if isinstance(value, Adapter):
        return {"adapter": {name: _outline(weight, f"{path}.{name}", found) for name, weight in value.weights.items()}}
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        return {"dict": [[key, _outline(item, f"{path}.{key}", found)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_outline(item, f"{path}.{position}", found) for position, item in enumerate(value)]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"{path} is a {type(value).__name__}, which cannot be stored. "
        "Keep tensors, adapters, numbers and text, in lists and dicts."
    )


def unpack(outline: Any, tensors: Mapping[str, Tensor]) -> Any:
    return _build(outline, tensors, {})


def _build(part: Any, tensors: Mapping[str, Tensor], adapters: dict[str, Adapter]) -> Any:
    match part:
        case {"tensor": name}:
            return tensors[name]
        case {"adapter": weights}:
            if str(weights) not in adapters:
                adapters[str(weights)] = Adapter({name: tensors[each["tensor"]] for name, each in weights.items()})
            return adapters[str(weights)]
        case {"dict": items}:
            return {key: _build(item, tensors, adapters) for key, item in items}
        case list():
            return [_build(item, tensors, adapters) for item in part]
    return part


def stored_numbers(state: Mapping[str, Any]) -> int:
    return sum(tensor.numel() for tensor in pack(state)[1].values())


def stored_bytes(state: Mapping[str, Any]) -> int:
    return sum(tensor.nbytes for tensor in pack(state)[1].values())
