"""Finding the image files in a folder, among whatever else people keep there."""

import os
from collections.abc import Iterator
from pathlib import Path

from acmap.datasets.decoding import open_image
from acmap.support.errors import UserError

_JUNK = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .gif .ppm .pgm .pbm .jp2 .avif"
# These count as images, so that they are reported as unreadable and never dropped in silence.
_UNREADABLE = ".heic .heif .jxl .svg .psd .dng .cr2 .cr3 .nef .arw .raf .orf .dcm .exr .tga .ico"
_IMAGE_SUFFIXES = frozenset(f"{_READABLE} {_UNREADABLE}".split())
_OTHER_SUFFIXES = frozenset({".txt", ".md", ".json", ".xml", ".csv", ".yaml", ".py", ".pdf", ".html"})


def is_junk(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _JUNK


def entries(folder: Path) -> Iterator[Path]:
    try:
        names = sorted(entry.name for entry in os.scandir(folder) if not is_junk(entry.name))
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from None
    return (folder / name for name in names)


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if entry.is_dir()]


def is_image(path: Path) -> bool:
    suffix = path.suffix.casefold()
    if suffix in _IMAGE_SUFFIXES:
        return not path.is_dir()
    if suffix in _OTHER_SUFFIXES or not path.is_file():
        return False
    try:
        open_image(path).close()
    except Exception:  # Whatever the reason, Pillow does not take it for an image.
        return False
    return True


def walk_images(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every image below `folder`, lazily, following links but not their loops."""
    real = folder.resolve()
    if real in _above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk_images(entry, (*_above, real))
        elif is_image(entry):
            yield entry


def has_images(folder: Path) -> bool:
    return next(walk_images(folder), None) is not None
