"""Class-incremental learning with pretrained vision transformers.

The names in `__all__` are the public interface. They load on first use, because torch is slow to import.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from acmap.released.names import MovedNames
from acmap.support import process as _process  # noqa: F401 (it notes when acmap was first imported)

if TYPE_CHECKING:
    from acmap.api import load_results as load_results
    from acmap.api import run as run
    from acmap.api import sweep as sweep
    from acmap.benchmarks.results import Result as Result
    from acmap.engine.adapters.adapter import Adapter as Adapter
    from acmap.engine.backbone.build import load_backbone as load_backbone
    from acmap.engine.learner import Backbone as Backbone
    from acmap.engine.learner import Learner as Learner
    from acmap.engine.learner import Vit as Vit
    from acmap.engine.settings import Recipe as Recipe
    from acmap.engine.settings import Schedule as Schedule
    from acmap.engine.task import Task as Task
    from acmap.methods.acmap import ACMap as ACMap
    from acmap.methods.base import Method as Method
    from acmap.methods.contract import check_method as check_method
    from acmap.methods.parts.alignment import Alignment as Alignment
    from acmap.methods.parts.alignment import align as align
    from acmap.methods.parts.buffer import Buffer as Buffer
    from acmap.methods.parts.classifier import Classifier as Classifier
    from acmap.methods.parts.heads import make_head as make_head
    from acmap.methods.parts.statistics import ClassStatistics as ClassStatistics
    from acmap.methods.state import Stateful as Stateful
    from acmap.model.evaluation import Evaluation as Evaluation
    from acmap.model.inspection import Inspection as Inspection
    from acmap.model.model import Model as Model
    from acmap.model.model import Prediction as Prediction
    from acmap.reports.results import Results as Results
    from acmap.reproduction import reproduce as reproduce
    from acmap.support.errors import UserError as UserError

_PUBLIC = {
    "api": ("load_results", "run", "sweep"),
    "benchmarks.results": ("Result",),
    "engine.adapters.adapter": ("Adapter",),
    "engine.backbone.build": ("load_backbone",),
    "engine.learner": ("Backbone", "Learner", "Vit"),
    "engine.settings": ("Recipe", "Schedule"),
    "engine.task": ("Task",),
    "methods.acmap": ("ACMap",),
    "methods.base": ("Method",),
    "methods.contract": ("check_method",),
    "methods.parts.alignment": ("Alignment", "align"),
    "methods.parts.buffer": ("Buffer",),
    "methods.parts.classifier": ("Classifier",),
    "methods.parts.heads": ("make_head",),
    "methods.parts.statistics": ("ClassStatistics",),
    "methods.state": ("Stateful",),
    "model.evaluation": ("Evaluation",),
    "model.inspection": ("Inspection",),
    "model.model": ("Model", "Prediction"),
    "reports.results": ("Results",),
    "reproduction": ("reproduce",),
    "support.errors": ("UserError",),
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULES)

if sys.platform == "win32":  # acmap rests on POSIX file locks, signals and process groups.
    raise ImportError("acmap runs on Linux, and should on macOS. On Windows, install it inside WSL 2.")
sys.meta_path.insert(0, MovedNames())


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'acmap' has no attribute {name!r}")
    return getattr(import_module(f"acmap.{_MODULES[name]}"), name)
