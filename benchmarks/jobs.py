"""Planned work, as it is handed to workers and shown by `acmap status`."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from acmap.benchmarks.results import Run
from acmap.engine.settings import Machine

Kind = Literal["run", "timing", "landscape", "drift"]


class Setup(BaseModel):
    """A run, and where on this machine its parts are."""

    run: Run
    method_source: str
    dataset_source: str
    skip_bad_images: bool
    tasks: int


class Item(BaseModel):
    """One run or analysis: the work behind one result file."""

    id: str
    kind: Kind
    setups: list[Setup]
    options: dict[str, Any] = {}
    weight: float = 1  # its share of the sweep's work, for the progress bar

    @property
    def run(self) -> Run:
        return self.setups[0].run

    @property
    def title(self) -> str:
        run = self.run
        if self.kind == "run":
            return run.title
        detail = "" if self.kind == "timing" else f" of task {', '.join(map(str, self.options['tasks']))}"
        return f"{self.kind}{detail}, {run.dataset.name} {run.split}, seed {run.seed}"


class Resources(BaseModel):
    data: Path
    cache: Path
    machine: Machine


class Job(BaseModel):
    """The items of one dataset, split and seed. They share adapters, so one worker takes them in turn."""

    version: int = 1
    id: str
    sweep: str
    items: list[Item]
    resources: Resources
    slurm_name: str | None = None
    slurm_id: str | None = None


class Progress(BaseModel):
    version: int = 1
    job: str
    state: Literal["running", "done", "failed"] = "running"
    worker: int = 0  # a process id
    tasks_done: int = 0
    spent_passes: int = 0
    cause: str = ""
