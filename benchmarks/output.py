"""An output folder: where each file lives, and reading them back."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from acmap.benchmarks.jobs import Item, Job, Progress
from acmap.benchmarks.results import Analysis, Result, Run
from acmap.support.documents import Document, NewerFormatError, read_stored, write_stored
from acmap.support.errors import UserError
from acmap.support.files import TEMPORARY_SUFFIX, anchored, digest, writing_in
from acmap.support.terminal import log


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = anchored(path)
        self.runs, self.analyses, self.plan = self.path / "runs", self.path / "analyses", self.path / "plan"
        self.logs, self.cache, self.report = self.path / "logs", self.path / "cache", self.path / "report"

    @classmethod
    def existing(cls, path: Path) -> "Folder":
        folder = cls(path)
        if not any(part.is_dir() for part in (folder.runs, folder.analyses, folder.plan)):
            raise UserError(f"{path} holds no runs. Give the --out folder of `acmap sweep` or `acmap run`.")
        return folder

    def create(self) -> None:
        with writing_in(self.path, "--out"):
            for part in (self.runs, self.logs, self.path / "locks"):
                part.mkdir(parents=True, exist_ok=True)

    @property
    def slurm_name(self) -> str:
        return f"acmap-{digest(str(self.path))[:8]}"

    def owns(self, job: Job) -> bool:
        """A copy of a folder lists the jobs of the original, which write there and not here."""
        if job.folder:
            return os.path.exists(job.folder) and self.path.samefile(job.folder)  # noqa: PTH110 (never raises)
        names = (self.slurm_name, Folder(self.path.resolve()).slurm_name)
        return not re.fullmatch("acmap-[0-9a-f]{8}", job.slurm_name or "") or job.slurm_name in names

    def result_path(self, item: Item) -> Path:
        return (self.runs if item.kind == "run" else self.analyses) / f"{item.id}.json"

    def checkpoint_path(self, item: Item) -> Path:
        return self.path / "checkpoints" / f"{item.id}.safetensors"

    def has_checkpoint(self, item: Item) -> bool:
        return self.checkpoint_path(item).exists() or epoch_checkpoints(self.checkpoint_path(item)).exists()

    def remove_checkpoints(self, item: Item) -> None:
        self.checkpoint_path(item).unlink(missing_ok=True)
        remove_epoch_checkpoints(self.checkpoint_path(item))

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
            run = read_stored(Result, path) if item.kind == "run" else read_stored(Analysis, path).run
        except UserError as error:
            return isinstance(error, NewerFormatError)
        return not (item.replaces_earlier and run.planned_at < item.run.planned_at)

    def take_up_forced(self, items: list[Item]) -> list[Item]:
        """Let the items go on with a forced sweep that did not end. Gives those that are forced anew."""
        forced_before = {each.id: each for job in self.jobs() for each in job.items if each.forced}
        again = [forced_before[item.id] for item in items if item.id in forced_before]
        unfinished = {each.id: each for each in again if not self.is_finished(each)}
        interrupted = next((each for each in unfinished.values() if not self._has_failed(each)), None)
        for item in items:
            # A second --force resumes the first. Without it, only what the first left undone stays forced.
            resumed = interrupted if item.forced else unfinished.get(item.id)
            if resumed:
                item.forced = True
                for setup in item.setups:
                    setup.run.planned_at = resumed.run.planned_at
        return [] if interrupted else [item for item in items if item.forced]

    def _has_failed(self, item: Item) -> bool:
        progress = self.progress(item)
        return progress is not None and progress.state == "failed"

    def superseded(self, items: Iterable[Item]) -> set[str]:
        """The ids of those that were planned again under their title, with other code or settings, and finished."""
        if not (items := list(items)):
            return set()
        finished: list[tuple[str, Run]] = [("run", result) for result in read_all(Result, self.runs)[0]]
        finished += [(each.findings.kind, each.run) for each in read_all(Analysis, self.analyses)[0]]
        latest = {(kind, run.title): run.planned_at for kind, run in sorted(finished, key=lambda f: f[1].planned_at)}
        return {item.id for item in items if latest.get((item.kind, item.run.title), 0) > item.run.planned_at}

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


def epoch_checkpoints(checkpoint: Path) -> Path:
    """The folder for the trainings of the task after a run's checkpoint."""
    return checkpoint.parents[1] / "epochs" / checkpoint.stem


def remove_epoch_checkpoints(checkpoint: Path) -> None:
    shutil.rmtree(epoch_checkpoints(checkpoint), ignore_errors=True)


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
