"""Planned work, as it is handed to workers and shown by `acmap status`."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from acmap.benchmarks.results import Run
from acmap.datasets.readers.reading import Reading
from acmap.engine.settings import Machine
from acmap.released.fields import BackwardCompatible
from acmap.support.documents import take

Kind = Literal["run", "timing", "landscape", "drift"]


class Setup(BackwardCompatible):
    """A run, and where on this machine its parts are."""

    run: Run
    method_source: str
    dataset_source: str
    skip_bad_images: bool
    tasks: int
    reading: dict[str, Any] = {}  # where the dataset's labels are

    @property
    def dataset_key(self) -> tuple[str, Reading]:
        values = {**self.run.protocol, **self.reading, "skip_bad_images": self.skip_bad_images}
        return self.dataset_source, take(Reading, values)


class Item(BackwardCompatible):
    """One run or analysis: the work behind one result file."""

    id: str
    kind: Kind
    setups: list[Setup]
    options: dict[str, Any] = {}
    weight: float = 1  # its share of the sweep's work, for the progress bar
    forced: bool = False  # A result that was planned earlier does not count.

    @property
    def run(self) -> Run:
        return self.setups[0].run

    @property
    def runs_again(self) -> bool:
        return any(setup.run.method.runs_again for setup in self.setups)

    @property
    def replaces_earlier(self) -> bool:
        return self.forced or self.runs_again

    @property
    def title(self) -> str:
        run = self.run
        if self.kind == "run":
            return run.title
        detail = "" if self.kind == "timing" else f" of task {', '.join(map(str, self.options['tasks']))}"
        return f"{self.kind}{detail}, {run.place}"


class Resources(BaseModel):
    data: Path
    cache: Path
    machine: Machine


class Job(BackwardCompatible):
    """The items of one dataset, split and seed. They share adapters, so one worker takes them in turn."""

    version: int = 3
    id: str
    sweep: str
    items: list[Item]
    resources: Resources
    slurm_name: str | None = None
    slurm_id: str | None = None
    folder: str = ""  # that it writes to, which a copy of this file is not in


class Progress(BaseModel):
    version: int = 1
    job: str
    state: Literal["running", "done", "failed"] = "running"
    worker: int = 0  # a process id
    tasks_done: int = 0
    spent_passes: int = 0
    cause: str = ""
