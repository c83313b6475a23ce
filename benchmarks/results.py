"""The stored formats of runs and analyses. docs/formats.md describes each field."""

from statistics import fmean, harmonic_mean
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from acmap.datasets.splits import STORED_SPLIT
from acmap.released.fields import BackwardCompatible


class Stored(BackwardCompatible):
    model_config = ConfigDict(allow_inf_nan=False)


class MethodInfo(Stored):
    name: str
    title: str
    complexity: str
    settings: dict[str, Any]
    code: str
    version: int = 1
    file: str = ""  # of a user's method
    changed: dict[str, Any] = {}  # the settings that are not its defaults on this dataset
    implied: dict[str, Any] = {}  # the `Added` settings that `settings` leaves out
    passes: str = ""
    keeps_images: bool = False
    source: str = ""  # a digest of acmap's own source
    edited: list[str] = []  # its modules that were not as released
    runs_again: bool = False  # A class without a file is never taken as finished.
    departures: str = ""  # from its authors' code, where there is a published figure


class DatasetInfo(Stored):
    name: str
    fingerprint: str
    standard: bool | None
    notes: list[str]
    copy_checked: list[str] = []  # of a user's copy: what agrees with the built-in dataset
    read_as: dict[str, Any] = {}  # the fields of `ReadAs`


class BackboneInfo(Stored):
    name: str
    fingerprint: str
    label: str = ""


class Trial(Stored):
    """How a run of a grid, or on validation images, was asked for. From it the best can be asked for again."""

    entry: str  # the name that all points of its grid share
    label: str | None
    method_source: str
    dataset_source: str
    settings: dict[str, Any]  # all that were given
    grid: dict[str, Any]  # its point
    swept_at: float = 0  # when a sweep last had this point in its grid


class Run(Stored):
    """What a run is, before it has numbers."""

    id: Annotated[str, Field(pattern="^[0-9a-f]+$")]
    label: str
    caption: str  # the method and its variant, whatever the user labelled it
    method: MethodInfo
    dataset: DatasetInfo
    split: Annotated[str, Field(pattern=STORED_SPLIT)]
    seed: int
    backbone: BackboneInfo
    protocol: dict[str, Any]
    maths: int
    as_published: bool
    planned_at: float = 0  # in seconds since 1970
    note: str = ""  # its suite's
    trials: list[Trial] = []  # Several grids can have a point in common.

    def __eq__(self, other: object) -> bool:
        """When it was planned makes no difference."""
        return isinstance(other, Run) and {**dict(self), "planned_at": 0} == {**dict(other), "planned_at": 0}

    @property
    def grids(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.grid]

    def trials_with(self, other: "Run") -> list[Trial]:
        """Its own, and the other's in which it takes no part yet. A point of a grid needs no trial without one."""
        grids = {(trial.entry, *trial.grid): trial for trial in (*other.grids, *self.grids)}
        return list(grids.values()) or self.trials or other.trials

    @property
    def is_validation(self) -> bool:
        return self.protocol.get("evaluate_on") == "val"

    @property
    def scenario(self) -> str:
        """What sets it apart besides its split."""
        protocol, words = self.protocol, []
        if "imbalance" in protocol:
            words.append(f"{protocol.get('imbalance_order', 'ordered')} tail {protocol['imbalance']:g}")
        if "shots_by_seed" in protocol:
            words.append(f"{protocol['shots']}-shot")
        return ", ".join(words)

    @property
    def place(self) -> str:
        details = [self.scenario, self.backbone.label, "validation" if self.is_validation else "", f"seed {self.seed}"]
        return ", ".join([f"{self.dataset.name} {self.split}", *filter(None, details)])

    @property
    def title(self) -> str:
        return f"{self.label}, {self.place}"


class Environment(Stored):
    hardware: str
    precision: str
    versions: dict[str, str]
    kernels: str = ""
    notes: list[str] = []


class TaskResult(Stored):
    """Accuracies are percentages, and None where there is no test image."""

    classes: int  # seen so far
    top1: float | None
    top5: float | None
    per_task: list[float | None]
    train_seconds: float
    test_seconds: float
    losses: list[float | None] = []  # an epoch each
    logged: dict[str, list[float | None]] = {}
    trained_parameters: int | None = None  # in the task's largest training


class Result(Run):
    version: int = 3
    class_order: list[str]
    tasks: Annotated[list[TaskResult], Field(min_length=1)]
    average: float
    final: float
    forgetting: float | None
    stored_parameters: int
    image_passes: int | None  # None if some were not counted
    peak_memory_bytes: int
    environment: Environment
    # After the last task. Classes are numbered as in `class_order`.
    per_class: list[float | None] = []
    confusions: list[tuple[int, int, int]] = []  # true class, predicted class, images
    warnings: list[str] = []
    stored_bytes: int | None = None  # with the kept images, as uint8 at the network's size
    kept_images: int = 0
    groups: dict[str, float] = {}  # final accuracy on groups of classes

    @property
    def backward_transfer(self) -> float | None:
        """The mean, over all tasks but the last, of the final accuracy less that right after the task."""
        pairs = [(self.tasks[-1].per_task[index], task.per_task[index]) for index, task in enumerate(self.tasks[:-1])]
        changes = [final - first for final, first in pairs if final is not None and first is not None]
        return fmean(changes) if changes else None

    @property
    def fall(self) -> float | None:
        return None if self.tasks[0].top1 is None else self.tasks[0].top1 - self.final

    @property
    def harmonic_mean(self) -> float | None:
        """Of the final accuracies on the first task's classes and on the later ones."""
        return (
            harmonic_mean([self.groups["base"], self.groups["later"]])
            if {"base", "later"} <= self.groups.keys()
            else None
        )

    @property
    def trained_parameters(self) -> int | None:
        """The most that one task trains. None if it was not recorded."""
        return max((t.trained_parameters for t in self.tasks if t.trained_parameters is not None), default=None)

    @model_validator(mode="after")
    def _triangular(self) -> Self:
        if any(len(task.per_task) != number for number, task in enumerate(self.tasks, 1)):
            raise ValueError("task t must hold t accuracies")
        if any(not 0 <= each < len(self.class_order) for confusion in self.confusions for each in confusion[:2]):
            raise ValueError("a confusion names a class that is not there")
        return self


class Timed(Stored):
    run: Run
    seconds: list[Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1)]]  # (task count, repeat)


class Timing(Stored):
    kind: Literal["timing"] = "timing"
    task_counts: Annotated[list[int], Field(min_length=1)]
    images: int
    methods: Annotated[list[Timed], Field(min_length=1)]
    failures: list[str] = []

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if any(len(timed.seconds) != len(self.task_counts) for timed in self.methods):
            raise ValueError("each method must have a time at each task count")
        return self


class Landscape(Stored):
    kind: Literal["landscape"] = "landscape"
    tasks: tuple[int, int, int]
    errors: Annotated[list[list[float]], Field(min_length=2)]  # (v, u), both from 0 to 1 in even steps

    @model_validator(mode="after")
    def _square(self) -> Self:
        if any(len(row) != len(self.errors) for row in self.errors):
            raise ValueError("the grid must be square")
        return self


class Drift(Stored):
    kind: Literal["drift"] = "drift"
    task: int
    classes: list[str]
    mapped: list[list[float]]  # (task from `task` on, class)
    unmapped: list[list[float]]

    @model_validator(mode="after")
    def _whole(self) -> Self:
        rows = self.mapped + self.unmapped
        if len(self.mapped) != len(self.unmapped) or any(len(row) != len(self.classes) for row in rows):
            raise ValueError("each class must have both cosines at each task")
        return self


class Analysis(Stored):
    version: int = 3
    id: str
    run: Run  # the run that it looks into; for timing, the first of them
    findings: Annotated[Timing | Landscape | Drift, Field(discriminator="kind")]
    environment: Environment
