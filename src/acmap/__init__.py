"""Class-incremental learning with pretrained vision transformers.

The names in `__all__` are the public interface. They load on first use, because torch is slow to import.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from acmap.support.moved import MovedNames

if TYPE_CHECKING:
    from acmap.engine.adapters.adapter import Adapter
    from acmap.engine.backbone.build import load_backbone
    from acmap.engine.settings import Recipe
    from acmap.engine.task import Task
    from acmap.methods.base import Method
    from acmap.methods.contract import check_method
    from acmap.model.model import Model, Prediction
    from acmap.support.errors import UserError

__all__ = ["Adapter", "Method", "Model", "Prediction", "Recipe", "Task", "UserError", "check_method", "load_backbone"]

_MODULES = {
    "Adapter": "engine.adapters.adapter",
    "Method": "methods.base",
    "Model": "model.model",
    "Prediction": "model.model",
    "Recipe": "engine.settings",
    "Task": "engine.task",
    "UserError": "support.errors",
    "check_method": "methods.contract",
    "load_backbone": "engine.backbone.build",
}

sys.meta_path.insert(0, MovedNames())


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'acmap' has no attribute {name!r}")
    return getattr(import_module(f"acmap.{_MODULES[name]}"), name)
