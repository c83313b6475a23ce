"""Telling whether a learner is its `state_dict`. Only then can its training be cached or resumed."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from acmap.datasets.images import Images
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.learner import Vit
from acmap.engine.task import Task

_UNCHANGING = (Adapter, Images, Task, Vit, type, ModuleType)


def tensors_digest(tensors: dict[str, Tensor]) -> str:
    content = hashlib.sha256()
    for name, tensor in tensors.items():
        content.update(f"{name}{tensor.shape}{tensor.dtype}".encode())
        content.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return content.hexdigest()


class OtherState:
    """All that a learner holds or refers to besides the values in its `state_dict`, as it is when this is made."""

    def __init__(self, learner: nn.Module, *unchanging: object) -> None:
        self._learner, self._unchanging = learner, unchanging
        self._before = self._digests()

    def changed(self) -> list[str]:
        """The attributes that differ now, or that cannot be compared."""
        before, now = self._before, self._digests()
        return sorted(name for name in before | now if now.get(name) is None or now[name] != before.get(name))

    def _digests(self) -> dict[str, str | None]:
        stored = self._learner.state_dict(keep_vars=True).values()
        places = {id(each): place for place, each in enumerate([*self._unchanging, *self._learner.modules(), *stored])}
        return {name: content_digest(value, places) for name, value in _attributes(self._learner)}


def _attributes(learner: nn.Module) -> Iterator[tuple[str, Any]]:
    for path, module in learner.named_modules():
        attributes = {**vars(module), **module._parameters, **module._buffers}
        for name in attributes.keys() - {"_parameters", "_buffers", "_modules", "training"}:
            if not (isinstance(attributes[name], dict | set) and len(attributes[name]) == 0):  # torch's unused hooks
                yield f"{path}.{name}".removeprefix("."), attributes[name]


def content_digest(value: Any, places: dict[int, int]) -> str | None:
    """None for what cannot be pickled. An object whose id is in `places` counts by its place, not its content."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if isinstance(part, Tensor):
                content = places[id(part)] if id(part) in places else tensors_digest({"": part})
                return f"{content} {part.shape} {part.requires_grad}"
            if id(part) in places:
                return f"place {places[id(part)]}"
            if isinstance(part, _UNCHANGING):
                return f"object {id(part)}"
            if isinstance(part, FunctionType):
                return [part.__qualname__, *_enclosed(part)]
            return None

    content = hashlib.sha256()
    try:
        Pickler(SimpleNamespace(write=content.update)).dump(value)
    except Exception:  # Pickling runs the object's own code, which may raise anything.
        return None
    return content.hexdigest()


def _enclosed(function: FunctionType) -> Iterable[Any]:
    return (cell.cell_contents for cell in function.__closure__ or ())
