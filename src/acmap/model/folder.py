"""What can be done to a model without its method or its weights. Each change is atomic, and can be undone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from filelock import FileLock

from acmap.model import storage
from acmap.model.description import VERSION, Description
from acmap.model.inspection import Inspection
from acmap.support.arguments import checked_arguments
from acmap.support.errors import UserError
from acmap.support.files import writing_in


class ModelFolder:
    def __init__(self, folder: str | PathLike[str]) -> None:
        self._folder = Path(folder).expanduser()
        self._stored = storage.read_description(self._folder)

    @property
    def classes(self) -> list[str]:
        """In the order learned."""
        return list(self._stored.class_ids) if self._stored else []

    def inspect(self) -> Inspection:
        return Inspection.of(self._folder, self._latest())

    @checked_arguments
    def rename(self, old_name: str, new_name: str) -> None:
        self._edit(f"rename {old_name} to {new_name}", lambda model: model.renamed(old_name, new_name))

    @checked_arguments
    def forget(self, class_name: str) -> None:
        """Remove a class from the answers. What the adapter and the statistics learned from it stays."""
        self._edit(f"forget {class_name}", lambda model: model.without(class_name))

    def undo(self) -> str:
        """Take back the last change, and say what it was. Only one can be taken back."""
        change, previous = self._existing().last_change, self._previous()
        with self._changing():
            storage.read_state(self._folder, previous)  # A damaged state must not replace a whole one.
            self._stored = storage.write_description(self._folder, previous)
        return change

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with writing_in(self._folder, "folder for the model"):
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / ".lock").touch()
        with FileLock(self._folder / ".lock"):
            if storage.read_description(self._folder) != self._stored:
                raise UserError(f"Another process has changed {self._folder} since it was opened. Open it again.")
            if self._stored:
                storage.tidy(self._folder, self._stored)
            yield

    def _edit(self, change: str, edited: Callable[[Description], Description]) -> None:
        """A change to model.json alone."""
        description = self._successor(edited(self._existing()), change)
        with self._changing():
            self._stored = storage.write_description(self._folder, description)

    def _successor(self, description: Description, change: str) -> Description:
        previous = self._stored and self._stored.model_copy(update={"version": VERSION, "previous": None})
        return description.model_copy(update={"version": VERSION, "last_change": change, "previous": previous})

    def _existing(self) -> Description:
        if self._stored is None:
            raise UserError(f"There is no model in {self._folder}. Teach it first, with `acmap learn`.")
        return self._stored

    def _previous(self) -> Description:
        if (previous := self._existing().previous) is None:
            raise UserError(f"{self._folder} has no change to undo. Only the last one is kept, and no first lesson.")
        return previous

    def _latest(self) -> Description:
        """Another process may have changed the model since it was opened."""
        now, then = storage.read_description(self._folder), self._stored
        if now != then and not (now and then and now.fixed_parts == then.fixed_parts):
            raise UserError(f"Another process has made or replaced {self._folder} since it was opened. Open it again.")
        self._stored = now
        return self._existing()
