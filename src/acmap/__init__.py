"""Class-incremental learning with pretrained vision transformers.

The names in `__all__` are the public interface. They load on first use, because torch is slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acmap.methods.adapter import Adapter
    from acmap.methods.backbone import load_backbone
    from acmap.methods.base import Method, Task
    from acmap.methods.contract import check_method
    from acmap.methods.model import Model, Prediction
    from acmap.methods.settings import Recipe
    from acmap.support.errors import UserError

__all__ = ["Adapter", "Method", "Model", "Prediction", "Recipe", "Task", "UserError", "check_method", "load_backbone"]

_MODULES = {
    "Adapter": "methods.adapter",
    "Method": "methods.base",
    "Model": "methods.model",
    "Prediction": "methods.model",
    "Recipe": "methods.settings",
    "Task": "methods.base",
    "UserError": "support.errors",
    "check_method": "methods.contract",
    "load_backbone": "methods.backbone",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'acmap' has no attribute {name!r}")
    return getattr(import_module(f"acmap.{_MODULES[name]}"), name)
