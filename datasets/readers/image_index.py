"""Finding the image that a table's cell names."""

from collections import defaultdict
from pathlib import Path

from acmap.datasets.readers import names
from acmap.datasets.readers.walking import walk_images
from acmap.support.names import composed

Parts = tuple[str, ...]


def _parts(text: str) -> Parts:
    return tuple(part for part in composed(text).replace("\\", "/").casefold().split("/") if part not in ("", "."))


class ImageIndex:
    """A cell may leave out the suffix and leading folders, or have more of them, from another machine."""

    def __init__(self, root: Path) -> None:
        self.root, self.files = root, list(walk_images(root))
        self._by_tail: dict[Parts, list[Path]] = defaultdict(list)
        for file in self.files:
            whole = _parts(str(file.relative_to(root.parent)))
            for parts in (whole, (*whole[:-1], whole[-1].rpartition(".")[0])):
                for start in range(len(parts)):
                    self._by_tail[parts[start:]].append(file)

    def find(self, cell: str, table: Path, split: names.SplitName | None) -> list[Path]:
        """One file, or else none or several."""
        parts = _parts(cell)
        found = self._by_tail.get(parts) or self._by_own_path(tuple(part for part in parts if part != ".."), table)
        if len(found) < 2:
            return found
        beside = {table.parent / cell, self.root / cell}
        for keep in (
            lambda file: file in beside or file.with_suffix("") in beside,
            lambda file: not any(map(names.means_masks, file.relative_to(self.root).parts[:-1])),
            lambda file: split is not None and self.split_of(file) == split,
        ):
            found = list(filter(keep, found)) or found
        return found

    def split_of(self, path: Path) -> names.SplitName | None:
        """As the outermost folder that names one has it."""
        folders = path.relative_to(self.root).parts[:-1] if path.is_relative_to(self.root) else ()
        return next(filter(None, map(names.split_named, folders)), None)

    def _by_own_path(self, parts: Parts, table: Path) -> list[Path]:
        """Only a file whose whole path ends the cell: `dog/1.jpg` must never find `cat/1.jpg`."""
        for start in range(len(parts)):
            if found := self._by_tail.get(parts[start:]):
                homes = {self.root, self.root.parent, table.parent}
                return [file for file in found if file.parents[len(parts) - start - 1] in homes]
        return []
