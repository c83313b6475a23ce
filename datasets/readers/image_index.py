"""Finding the image that a table's cell names."""

from collections import defaultdict
from collections.abc import Sequence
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
        return names.split_named(self.split_folder(path))

    def split_folder(self, path: Path) -> str:
        """The outermost folder that names a split."""
        return next(filter(names.split_named, self._folders(path)), "")

    def class_folders(self, cell: str, image: Path) -> str:
        """The image's folder, less the levels that are splits. The cell has it, if the images are not sorted."""
        written = cell.replace("\\", "/").split("/")[-2:-1]
        folders = self._folders(image) or [image.parent.name]
        if _parts("".join(written)) not in ((), ("..",), _parts(folders[-1])):
            return written[0]
        return "/".join([*(name for name in folders[:-1] if not names.split_named(name)), folders[-1]])

    def _folders(self, path: Path) -> Sequence[str]:
        return path.relative_to(self.root).parts[:-1] if path.is_relative_to(self.root) else ()

    def _by_own_path(self, parts: Parts, table: Path) -> list[Path]:
        """Only a file whose path below the root or its split ends the cell: `dog/1.jpg` must never find `cat/1.jpg`."""
        for start in range(len(parts)):
            if found := self._by_tail.get(parts[start:]):
                roots = {self.root, self.root.parent, table.parent}
                homes = {file: file.parents[len(parts) - start - 1] for file in found}
                in_roots = [file for file in found if homes[file] in roots]
                is_unsorted = len(found) == 1 and names.split_named(found[0].parent.name) in ("val", "test")
                return in_roots or (found if is_unsorted and not any(map(names.split_named, parts[:-1])) else [])
        return []
