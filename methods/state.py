"""What a method remembers, with its torch modules and stateful parts, as plain values and back."""

import copy
import sys
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, ClassVar, cast

from torch import Tensor, nn

from acmap.engine.packing import PLAIN
from acmap.engine.packing import pack as pack
from acmap.engine.pretrained import Pretrained, pretrained_origin

_CLASS, _PARAMETER, _PRETRAINED, _LEFT_OUT = "__class__", "__parameter__", "__pretrained__", "__left_out__"
_TORCH_INTERNALS = set(vars(nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}


class Stateful:
    """Gives and takes the attributes named in `remembers`."""

    remembers: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Any]:
        """Tensors, adapters, numbers and text, in lists and dicts. Modules and stateful parts become such dicts."""
        seen: dict[int, Any] = {id(self): _left_out(self)}
        return {name: _describe(getattr(self, name), seen) for name in self.remembers}

    def load_state(self, state: Mapping[str, Any]) -> None:
        builder = _Builder(self)
        for name in self.remembers:
            setattr(self, name, builder.build(state[name], getattr(self, name, None)))


def _left_out(value: object) -> dict[str, str]:
    return {_LEFT_OUT: type(value).__qualname__}


def _class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _describe(value: Any, seen: dict[int, Any], *, inside: bool = False) -> Any:
    """Inside a module or a part, what cannot be stored, such as a function or the bench, is left to `setup`."""
    if id(value) in seen:
        return seen[id(value)]
    if isinstance(value, nn.Parameter) and (origin := pretrained_origin(value)):
        seen[id(value)] = {_PRETRAINED: origin.name, "number": len(seen), "trains": value.requires_grad}
    elif isinstance(value, nn.Parameter):
        seen[id(value)] = {_PARAMETER: value.detach(), "trains": value.requires_grad}
    elif isinstance(value, nn.Module | Stateful):
        seen[id(value)], number = _left_out(value), len(seen)  # for whatever refers back to it
        if isinstance(value, Stateful):
            attributes = {k: v for k, v in vars(value).items() if k not in value.remembers and not _holds_data(v)}
        else:
            attributes = {k: v for k, v in vars(value).items() if k not in _TORCH_INTERNALS}
        described = {_CLASS: _class_name(type(value)), "number": number}
        described["attributes"] = {
            name: _left_out(item) if hasattr(item, "bench") else _describe(item, seen, inside=True)
            for name, item in attributes.items()
        }
        seen[id(value)] = described | ({"state": value.state()} if isinstance(value, Stateful) else {})
    elif isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        return {key: _describe(item, seen, inside=inside) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        return [_describe(item, seen, inside=inside) for item in value]
    else:
        return value if isinstance(value, PLAIN) or not inside else _left_out(value)
    return seen[id(value)]


def _holds_data(value: Any) -> bool:
    return isinstance(value, Tensor | nn.Module | Stateful | list | dict)


class _Builder:
    """Loads into the objects that `setup` made where it can, and builds those that came later."""

    def __init__(self, owner: Stateful) -> None:
        self._owner = owner
        self._built: dict[int, Any] = {}
        bench = getattr(owner, "bench", None)
        around = [owner, *vars(owner).values(), getattr(bench, "vit", None)]
        self._around = {type(each).__qualname__: each for each in around}
        self._examples = {type(part).__qualname__: part for part in _parts(list(vars(owner).values()))}
        self._used: set[int] = set()

    def build(self, stored: Any, present: Any) -> Any:
        match stored:
            case {"__left_out__": name}:
                if present is None and name not in self._around:
                    raise TypeError(f"A remembered part holds a {name}, which cannot be stored. Make it in setup().")
                return self._around[name] if present is None else present
            case {"__parameter__": tensor, "trains": trains}:
                return self._built.setdefault(id(tensor), nn.Parameter(self.build(tensor, present), trains))
            case {"__pretrained__": name, "number": number, "trains": trains}:
                if number not in self._built:
                    self._built[number] = self._pretrained(name, present).copy(trains=trains)
                return self._built[number]
            case {"__class__": name, "number": number}:
                if number not in self._built:
                    self._fill(self._built.setdefault(number, self._blank(name, present)), stored)
                return self._built[number]
            case Mapping() if isinstance(present, Stateful):  # as the first release stored a part
                present.load_state(stored)
                return present
            case Mapping():
                known = present if isinstance(present, Mapping) else {}
                return {key: self.build(item, known.get(key)) for key, item in stored.items()}
            case list():
                known = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
                items = [self.build(item, known.get(place)) for place, item in enumerate(stored)]
                return tuple(items) if isinstance(present, tuple) else items
            case Tensor() if isinstance(present, Tensor):
                return stored.to(present.device)
        return present if isinstance(present, str) and present == stored else stored  # An enum stays one.

    def _pretrained(self, name: str, present: Any) -> Pretrained:
        origin = pretrained_origin(present) if isinstance(present, nn.Parameter) else None
        if origin and origin.name == name:
            return origin
        if bench := getattr(self._owner, "bench", None):
            return cast(Pretrained, bench.pretrained(name))
        raise TypeError("A remembered part holds a private backbone. Make it in setup(), or give the part the bench.")

    def _fill(self, part: Any, stored: Mapping[str, Any]) -> None:
        for name, item in stored["attributes"].items():
            vars(part)[name] = self.build(item, vars(part).get(name))
        if "state" in stored:
            part.load_state(stored["state"])

    def _blank(self, name: str, present: Any) -> Any:
        module, _, qualified = name.partition(":")
        if type(present).__qualname__ == qualified and id(present) not in self._used:
            self._used.add(id(present))
            return present
        if qualified in self._examples:
            return copy.deepcopy(self._examples[qualified], {id(self._owner): self._owner})
        # Only classes that are loaded already, and without their constructor: opening a state runs no code.
        home = sys.modules.get(module) or sys.modules.get(type(self._owner).__module__)
        kind: Any = reduce(lambda outer, part: getattr(outer, part, None), qualified.split("."), home)
        if not (isinstance(kind, type) and issubclass(kind, nn.Module | Stateful)):
            raise TypeError(f"A remembered {qualified} cannot be built again. Make it in setup().")
        blank: Any = object.__new__(kind)
        if isinstance(blank, nn.Module):
            nn.Module.__init__(blank)
        return blank


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, nn.Module):
        yield from value.modules()
    elif isinstance(value, Stateful):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item)
