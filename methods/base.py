"""The interface of every method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.journal import Journal
from acmap.engine.seeds import derive_seed, seeded_globals
from acmap.engine.task import Inputs, Task
from acmap.engine.workbench import Workbench
from acmap.methods import paper
from acmap.methods.state import Stateful, pack
from acmap.support.documents import Typed
from acmap.support.errors import UserError
from acmap.support.user_code import code_of


class Method(Stateful, ABC):
    """Learns one task at a time and scores images over all classes so far.

    A method asks `self.bench` for training and features, and lists the attributes that it keeps in `remembers`.
    """

    class Settings(Typed):
        pass

    title: ClassVar[str] = ""
    complexity: ClassVar[str] = "not stated"  # of inference, in the number of tasks T
    passes: ClassVar[str] = ""  # through the backbone, for a test image
    keeps_images: ClassVar[bool] = False  # of earlier tasks; every table marks such a method
    needs_blocks: ClassVar[bool] = False  # of a plain ViT; any other backbone is then refused before any work
    version: ClassVar[int] = 1  # Raising it renames this method's runs.
    citation: ClassVar[str] = ""
    verified: ClassVar[str] = ""  # how the tests know that it is right
    departures: ClassVar[str] = ""  # from its authors' code, where they can change a published figure
    # Values that the catalogue's datasets bring. A default that a subclass states itself wins over them.
    dataset_settings: ClassVar[Mapping[str, Mapping[str, Any]]] = paper.EVERY_TASK
    # Settings that `traits` puts in words. Any other that is the method's own is shown as key=value.
    variant_keys: ClassVar[tuple[str, ...]] = ("adapter", "head")
    # Whether running on made-up features counts the method's image passes, and settings that make that quick.
    plan: ClassVar[Literal["exact", "rough", "unknown"]] = "unknown"
    plan_settings: ClassVar[Mapping[str, Any]] = {}
    # Settings that shorten the training before a timing, where that cannot change the time of inference.
    timing_settings: ClassVar[Mapping[str, Any]] = {}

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
        """(image, class), with the classes in the order learned; a known class has a column each time. Higher wins."""

    def sole_adapter(self) -> Adapter | None:
        """The one adapter that the method predicts with, if it has such. A model exports it for peft."""
        return None

    @classmethod
    def traits(cls, settings: Any) -> list[str]:
        """Words that tell this variant from the others in a table."""
        return cls._changed(settings, cls.variant_keys)

    @classmethod
    def for_dataset(cls, dataset: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return cls.dataset_settings.get(dataset, {})

    @classmethod
    def idle_keys(cls, settings: Any) -> set[str]:
        """Settings that change nothing, given the others. A user who sets one is told."""
        return set()

    @classmethod
    def _changed(cls, settings: Any, keys: tuple[str, ...]) -> list[str]:
        fields = cls.Settings.model_fields
        values = {key: getattr(settings, key) for key in keys if key in fields}
        changed = {key: value for key, value in values.items() if value != fields[key].default}
        return [value if isinstance(value, str) else f"{key}={value}" for key, value in changed.items()]


@contextmanager
def at_work(kind: type[Method], bench: Workbench, *purpose: int | str) -> Iterator[None]:
    """The method finds its own modules, and the global generators are seeded, so that it resumes exactly."""
    with code_of(kind), seeded_globals(derive_seed(bench.seed, *purpose), bench.device):
        yield


def require_suitable(kind: type[Method], *, has_blocks: bool) -> None:
    if kind.needs_blocks and not has_blocks:
        raise UserError(
            f"{vars(kind).get('title') or kind.__name__} puts its own parts into the blocks of a plain ViT, and this "
            "backbone is none. Choose a ViT, or a method that needs only features, such as simplecil or ranpac."
        )


def create(kind: type[Method], settings: Typed, bench: Workbench) -> Method:
    require_suitable(kind, has_blocks=bench.has_blocks)
    with at_work(kind, bench, "setup"):
        return kind(settings, bench)


def teach(method: Method, task: Task) -> None:
    method.bench.journal = Journal()
    method.bench.rows.add(task)
    with at_work(type(method), method.bench, "learn", task.index):
        method.learn(task)


def packed_state(method: Method) -> tuple[Any, dict[str, Tensor]]:
    with code_of(type(method)):
        return pack(method.state(), with_images=method.keeps_images)


def restore(method: Method, state: Mapping[str, Any]) -> None:
    with at_work(type(method), method.bench, "restore"):
        method.load_state(state)


def checked_scores(method: Method, images: Inputs, classes: int) -> Tensor:
    """`score`, refusing an answer that would give a wrong accuracy in silence."""
    with code_of(type(method)), torch.no_grad():
        scores = method.score(images)
    name, expected = type(method).__name__, (len(images), classes)
    if not isinstance(scores, Tensor) or scores.shape != expected:
        found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise ValueError(f"{name}.score must return a tensor of (images, classes) = {expected}, not {found}.")
    if scores.isnan().any():
        raise ValueError(f"{name}.score returned NaN.")
    return scores.cpu()
