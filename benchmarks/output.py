"""An output folder: where each file lives, and reading them back."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from acmap.benchmarks.jobs import Item, Job, Progress
from acmap.benchmarks.results import Analysis, Result
from acmap.support.documents import Document, NewerFormatError, read_stored, write_stored
from acmap.support.errors import UserError
from acmap.support.files import TEMPORARY_SUFFIX
from acmap.support.terminal import log


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.abspath(path.expanduser()))  # noqa: PTH100 (nodes may resolve a link differently)
        self.runs, self.analyses, self.plan = self.path / "runs", self.path / "analyses", self.path / "plan"
        self.logs, self.cache, self.report = self.path / "logs", self.path / "cache", self.path / "report"

    @classmethod
    def existing(cls, path: Path) -> "Folder":
        folder = cls(path)
        if not any(part.is_dir() for part in (folder.runs, folder.analyses, folder.plan)):
            raise UserError(f"{path} holds no runs. Give the --out folder of `acmap sweep` or `acmap run`.")
        return folder

    def create(self) -> None:
        try:
            for part in (self.runs, self.logs, self.path / "locks"):
                part.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot write in {self.path}: {error.strerror}. Choose another --out.") from None

    def result_path(self, item: Item) -> Path:
        return (self.runs if item.kind == "run" else self.analyses) / f"{item.id}.json"

    def checkpoint_path(self, item: Item) -> Path:
        return self.path / "checkpoints" / f"{item.id}.safetensors"

    def progress_path(self, item: Item) -> Path:
        return self.path / "progress" / f"{item.id}.json"

    def log_path(self, item: Item) -> Path:
        return self.logs / f"{item.id}.log"

    def job_path(self, job_id: str) -> Path:
        return self.plan / f"{job_id}.json"

    def cancel_path(self, sweep: str) -> Path:
        return self.path / "locks" / f"{sweep}.cancel"

    def lock(self, name: str) -> FileLock:
        """The kernel frees it when its holder dies."""
        return FileLock(self.path / "locks" / f"{name}.lock")

    def is_locked(self, name: str) -> bool:
        lock = self.lock(name)
        if not Path(lock.lock_file).exists():
            return False
        try:
            with lock.acquire(timeout=0.1, poll_interval=0.02):  # Another reader may hold it for an instant.
                return False
        except Timeout:
            return True
        except OSError:  # A folder that is not ours to write in.
            return False

    def is_finished(self, item: Item) -> bool:
        """A damaged result does not count, so it is made again."""
        path = self.result_path(item)
        if not path.exists():
            return False
        try:
            read_stored(Result, path) if item.kind == "run" else read_stored(Analysis, path)
        except UserError as error:
            return isinstance(error, NewerFormatError)
        return True

    def progress(self, item: Item) -> Progress | None:
        try:
            return read_stored(Progress, self.progress_path(item))
        except UserError:
            return None

    def note(self, item: Item, progress: Progress) -> None:
        with suppress(OSError):  # A full disk must not hide the error that matters.
            write_stored(self.progress_path(item), progress, durable=False)

    def fail(self, item: Item, progress: Progress, cause: str, details: str) -> bool:
        """Returns whether the failure could be recorded."""
        with suppress(OSError):
            self.log_path(item).write_text(f"{item.title}\n{details}\n", encoding="utf-8", errors="replace")
        failed = progress.model_copy(update={"state": "failed", "cause": cause.encode(errors="replace").decode()})
        self.note(item, failed)
        return self.progress(item) == failed

    def sweep_up(self, item: Item) -> None:
        """Remove the half-written files of a killed worker. Only the holder of the item's lock may."""
        for path in (self.result_path(item), self.checkpoint_path(item)):
            for leftover in path.parent.glob(f".{path.name}.*{TEMPORARY_SUFFIX}"):
                leftover.unlink(missing_ok=True)

    def jobs(self) -> list[Job]:
        jobs, problems = read_all(Job, self.plan)
        for problem in problems:
            log.warning("%s", problem)
        return jobs

    def save(self, job: Job) -> None:
        write_stored(self.job_path(job.id), job)


def read_all(kind: type[Document], folder: Path) -> tuple[list[Document], list[str]]:
    """The documents that can be read, and what is wrong with each of the others."""
    documents, problems = [], []
    for path in sorted(folder.glob("[!.]*.json")):
        try:
            documents.append(read_stored(kind, path))
        except UserError as error:
            if path.exists():
                problems.append(str(error))
    return documents, problems
