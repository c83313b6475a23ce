"""Noticing a method that runs images through a network of its own, whose passes nobody counts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

_watching: list[tuple[Callable[..., None], Any]] = []


def takes_pixels(module: nn.Module) -> bool:
    """Every vision network starts with a convolution over three colours."""
    return isinstance(module, nn.Conv2d) and module.in_channels == 3


@contextmanager
def watching(noticed: Callable[[], None]) -> Iterator[None]:
    def look(module: nn.Module, inputs: Any) -> None:
        if takes_pixels(module) and not hasattr(module, "is_counted"):
            noticed()

    _watching.append((look, register_module_forward_pre_hook(look)))
    try:
        yield
    finally:
        _watching.pop()[1].remove()


@contextmanager
def own_pass() -> Iterator[None]:
    """The engine's passes are counted. The hook would also slow them, and be compiled into them."""
    for _, handle in _watching:
        handle.remove()
    try:
        yield
    finally:
        _watching[:] = [(look, register_module_forward_pre_hook(look)) for look, _ in _watching]
