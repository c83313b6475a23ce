"""Nested plain values as an outline for JSON and a flat set of tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from torch import Tensor

from acmap.datasets import images
from acmap.datasets.images import Images, Sample
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Task

PLAIN = (Tensor, Adapter, Images, Task, str, int, float, type(None))


def pack(state: Mapping[str, Any], *, with_images: bool = False) -> tuple[Any, dict[str, Tensor]]:
    """The outline, and the tensors that it names. A tensor held twice is stored once, and images as references."""
    found: dict[int, tuple[str, Tensor]] = {}
    return _outline(state, "state", found, with_images), dict(found.values())


# Not closures: a recursive closure is a reference cycle, which would keep huge tensors alive.
def _outline(value: Any, path: str, found: dict[int, tuple[str, Tensor]], with_images: bool) -> Any:
    if isinstance(value, Tensor):
        return {"tensor": found.setdefault(id(value), (f"{len(found)}:{path}", value))[0]}
    if isinstance(value, Adapter):
        return {"adapter": {name: _outline(w, f"{path}.{name}", found, False) for name, w in value.weights.items()}}
    if isinstance(value, Images | Task) and not with_images:
        raise TypeError(f"{path} holds images. A method that keeps any must say keeps_images = True.")
    if isinstance(value, Images):
        return {"images": [[type(sample).__name__, asdict(sample)] for sample in value.samples]}
    if isinstance(value, Task):
        return {"task": _outline([value.index, value.classes, value.images, value.labels], path, found, True)}
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        return {"dict": [[key, _outline(item, f"{path}.{key}", found, with_images)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_outline(item, f"{path}.{position}", found, with_images) for position, item in enumerate(value)]
    if isinstance(value, PLAIN):
        return value
    raise TypeError(
        f"{path} is a {type(value).__name__}, which cannot be stored. "
        "Keep tensors, adapters, torch modules, numbers and text, in lists and dicts."
    )


def unpack(outline: Any, tensors: Mapping[str, Tensor], at_hand: Iterable[Sample] = ()) -> Any:
    """Stored images are looked up by content among those `at_hand`, since a dataset may have moved."""
    return _build(outline, tensors, {}, {sample.digest: sample for sample in at_hand})


def _build(part: Any, tensors: Mapping[str, Tensor], adapters: dict[str, Adapter], at_hand: dict[str, Sample]) -> Any:
    match part:
        case {"tensor": name}:
            return tensors[name]
        case {"adapter": weights}:
            if str(weights) not in adapters:
                adapters[str(weights)] = Adapter({name: tensors[each["tensor"]] for name, each in weights.items()})
            return adapters[str(weights)]
        case {"images": samples}:
            return Images(at_hand.get(each["digest"]) or images.SAMPLE_KINDS[kind](**each) for kind, each in samples)
        case {"task": fields}:
            return Task(*_build(fields, tensors, adapters, at_hand))
        case {"dict": items}:
            return {key: _build(item, tensors, adapters, at_hand) for key, item in items}
        case list():
            return [_build(item, tensors, adapters, at_hand) for item in part]
    return part


def images_in(outline: Any) -> int:
    match outline:
        case {"images": samples}:
            return len(samples)
        case dict():
            return images_in(list(outline.values()))
        case list():
            return sum(map(images_in, outline))
    return 0


def stored_numbers(state: Mapping[str, Any]) -> int:
    return sum(tensor.numel() for tensor in pack(state, with_images=True)[1].values())


def stored_bytes(state: Mapping[str, Any]) -> int:
    return sum(tensor.nbytes for tensor in pack(state, with_images=True)[1].values())
