"""The stored formats of runs and analyses. docs/formats.md describes each field."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class MethodInfo(Stored):
    name: str
    title: str
    complexity: str
    settings: dict[str, Any]
    code: str


class DatasetInfo(Stored):
    name: str
    fingerprint: str
    standard: bool | None
    notes: list[str]


class BackboneInfo(Stored):
    name: str
    fingerprint: str


class Run(Stored):
    """What a run is, before it has numbers."""

    id: Annotated[str, Field(pattern="^[0-9a-f]+$")]
    label: str
    caption: str  # the method and its variant, whatever the user labelled it
    method: MethodInfo
    dataset: DatasetInfo
    split: Annotated[str, Field(pattern="^B[0-9]{1,6}-Inc[1-9][0-9]{0,5}$")]
    seed: int
    backbone: BackboneInfo
    protocol: dict[str, Any]
    maths: int
    as_published: bool

    @property
    def title(self) -> str:
        return f"{self.label}, {self.dataset.name} {self.split}, seed {self.seed}"


class Environment(Stored):
    hardware: str
    precision: str
    versions: dict[str, str]


class TaskResult(Stored):
    """Accuracies are percentages, and None where there is no test image."""

    classes: int  # seen so far
    top1: float | None
    top5: float | None
    per_task: list[float | None]
    train_seconds: float
    test_seconds: float


class Result(Run):
    version: int = 1
    class_order: list[str]
    tasks: Annotated[list[TaskResult], Field(min_length=1)]
    average: float
    final: float
    forgetting: float | None
    stored_parameters: int
    image_passes: int
    peak_memory_bytes: int
    environment: Environment

    @model_validator(mode="after")
    def _triangular(self) -> Self:
        if any(len(task.per_task) != number for number, task in enumerate(self.tasks, 1)):
            raise ValueError("task t must hold t accuracies")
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
    version: int = 1
    id: str
    run: Run  # the run that it looks into; for timing, the first of them
    findings: Annotated[Timing | Landscape | Drift, Field(discriminator="kind")]
    environment: Environment
