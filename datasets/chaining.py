"""Several datasets in a row, as one."""

from collections.abc import Sequence

from acmap.datasets.images import Dataset, ReadAs
from acmap.support.errors import UserError

JOIN = "+"


def chained(parts: Sequence[Dataset]) -> Dataset:
    """Their classes stay apart, and carry their dataset's name."""
    names = [part.name for part in parts]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"Two datasets in the row are called {twice[0]}. Rename one, or link to it by another name.")
    classes_from, split_from = (
        "; ".join(f"{p.name}: {getattr(p.read_as, key)}" for p in parts) for key in ("classes", "split")
    )
    return Dataset(
        JOIN.join(names),
        [f"{part.name}/{name}" for part in parts for name in part.classes],
        [samples for part in parts for samples in part.train],
        [samples for part in parts for samples in part.test],
        notes=tuple(f"{part.name}: {note}" for part in parts for note in part.notes),
        read_as=ReadAs(classes_from, split_from),
        parts=tuple(len(part.classes) for part in parts),
    )
