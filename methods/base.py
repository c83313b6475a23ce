"""The interface of every method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.seeds import derive_seed, seeded_globals
from acmap.engine.task import Inputs, Task
from acmap.engine.workbench import Workbench
from acmap.methods.parts import paper
from acmap.methods.state import Stateful
from acmap.support.documents import Typed


class Method(Stateful, ABC):
    """Learns one task at a time and scores images over all classes so far.

    A method asks `self.bench` for adapters and features, and lists the attributes that it keeps in `remembers`.
    """

    class Settings(Typed):
        pass

    title: ClassVar[str] = ""
    complexity: ClassVar[str] = "not stated"  # of inference, in the number of tasks T
    # Values that the paper's datasets bring; keys that the method lacks are ignored.
    dataset_settings: ClassVar[Mapping[str, Mapping[str, Any]]] = paper.EVERY_TASK
    # Settings that make a variant of the method, and so a row of its own in tables.
    variant_keys: ClassVar[tuple[str, ...]] = ("adapter", "head")
    # Whether running on made-up features counts the method's image passes, and settings that make that quick.
    plan: ClassVar[Literal["exact", "rough", "unknown"]] = "unknown"
    plan_settings: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, settings: Any, bench: Workbench) -> None:
        self.settings = settings
        self.bench = bench
        self.setup()

    def setup(self) -> None:
        """Give the remembered attributes their values from before the first task."""

    @abstractmethod
    def learn(self, task: Task) -> None: ...

    @abstractmethod
    def score(self, images: Inputs) -> Tensor:
        """(image, class), with the classes in the order learned. Higher is likelier."""

    def sole_adapter(self) -> Adapter | None:
        """The one adapter that the method predicts with, if it has such. A model exports it for peft."""
        return None

    @classmethod
    def traits(cls, settings: Any) -> list[str]:
        """Words that tell this variant from the others in a table."""
        fields = cls.Settings.model_fields
        values = {key: getattr(settings, key) for key in cls.variant_keys if key in fields}
        changed = {key: value for key, value in values.items() if value != fields[key].default}
        return [value if isinstance(value, str) else f"{key}={value}" for key, value in changed.items()]


def create(kind: type[Method], settings: Typed, bench: Workbench) -> Method:
    with seeded_globals(derive_seed(bench.seed, "setup")):
        return kind(settings, bench)


def teach(method: Method, task: Task) -> None:
    """`learn`, with the global generators seeded, so that a method that draws from them resumes exactly."""
    with seeded_globals(derive_seed(method.bench.seed, "learn", task.index)):
        method.learn(task)


def checked_scores(method: Method, images: Inputs, classes: int) -> Tensor:
    """`score`, refusing an answer that would give a wrong accuracy in silence."""
    with torch.no_grad():
        scores = method.score(images)
    name, expected = type(method).__name__, (len(images), classes)
    if not isinstance(scores, Tensor) or scores.shape != expected:
        found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise ValueError(f"{name}.score must return a tensor of (images, classes) = {expected}, not {found}.")
    if scores.isnan().any():
        raise ValueError(f"{name}.score returned NaN.")
    return scores.cpu()
