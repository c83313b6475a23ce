"""Images outside a benchmark, for teaching a model and for predicting: paths, PIL images and tensors."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from acmap.datasets.archives import is_archive, require_folder_or_archive, unpack
from acmap.datasets.decoding import BadImageError, as_viewed, decode
from acmap.datasets.images import FileSample, Sample
from acmap.datasets.readers.folders import survey_folder
from acmap.datasets.readers.reading import Reading
from acmap.datasets.readers.walking import walk_images
from acmap.support.errors import UserError, bullet_list
from acmap.support.files import file_digest
from acmap.support.names import composed
from acmap.support.terminal import log

Picture = str | PathLike[str] | Image.Image | Tensor
Pictures = Picture | Iterable[Picture]
_BAD_IMAGES_LISTED = 20


@contextmanager
def as_folder(path: Path) -> Iterator[Path]:
    """An archive is unpacked only for the while, so that no copy of a user's images stays behind."""
    if not is_archive(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="acmap-") as scratch:
        unpack(path, Path(scratch) / "content")
        yield Path(scratch) / "content"


@contextmanager
def training_classes(
    images: str | PathLike[str] | Mapping[str, Pictures], *, skip_bad_images: bool, reading: Reading | None = None
) -> Iterator[dict[str, list[Sample]]]:
    if isinstance(images, Mapping):
        with tempfile.TemporaryDirectory(prefix="acmap-") as scratch:
            yield _spooled(images, Path(scratch), skip_bad_images)
        return
    if not isinstance(images, str | PathLike):
        raise UserError("A lesson is one folder of class folders, or a mapping from each class's name to its images.")
    path = Path(images).expanduser()
    require_folder_or_archive(path)
    with as_folder(path) as folder:
        survey = survey_folder(folder, with_test=False, reading=reading)
        survey.require_usable(str(path), skip_bad_images=skip_bad_images)
        for note in survey.notes:
            log.warning("%s", note)
        yield survey.train


def read_pictures(images: Pictures, *, skip_bad_images: bool) -> Iterator[tuple[str | None, Image.Image]]:
    """Each readable picture with its path, one at a time. Each of the others is named as it is met."""
    given: Any = [images] if isinstance(images, str | PathLike | Image.Image | Tensor | np.ndarray) else images
    if isinstance(given, list | tuple):
        for path in (Path(each).expanduser() for each in given if isinstance(each, str | PathLike)):
            if not path.exists():
                raise UserError(f"There is no file or folder at {path}.")
    return _read(given, skip_bad_images)


def _read(given: Iterable[Picture], skip_bad_images: bool) -> Iterator[tuple[str | None, Image.Image]]:
    bad, listed = 0, []
    for each in given:
        if not isinstance(each, str | PathLike):
            yield from ((None, picture) for picture in _in_memory(each))
            continue
        for name, file in _files(Path(each).expanduser()):
            try:
                yield name, decode(file)
            except BadImageError as error:
                log.warning("Skipping %s: %s", name, error.reason)
                bad += 1
                listed += [f"{name}: {error.reason}"] if bad <= _BAD_IMAGES_LISTED else []
    if bad and not skip_bad_images:
        raise UserError(f"{bad} image(s) cannot be read:{bullet_list(listed)}\nMend them, or pass --skip-bad-images.")


def _files(path: Path) -> Iterator[tuple[str, Path]]:
    with as_folder(path) as folder:
        found = False
        for file in walk_images(folder) if folder.is_dir() else [folder]:
            found = True
            shown = str(path / file.relative_to(folder))
            yield (shown if shown.isprintable() else composed(shown)), file
    if not found:
        raise UserError(f"{path} holds no images.")


def _in_memory(image: object) -> Iterator[Image.Image]:
    if isinstance(image, Image.Image):
        yield as_viewed(image)
        return
    if not (isinstance(image, Tensor) and image.dim() in (3, 4) and image.shape[-3] in (1, 3) and image.numel()):
        found = f"a tensor of shape {tuple(image.shape)}" if isinstance(image, Tensor) else type(image).__name__
        raise UserError(f"Expected a path, a PIL image or a tensor of (1 or 3, height, width), but got {found}.")
    for pixels in image.detach() if image.dim() == 4 else [image.detach()]:
        if pixels.dtype != torch.uint8:
            if not (pixels.is_floating_point() and pixels.min() >= -1e-3 and pixels.max() <= 1 + 1e-3):
                raise UserError("A tensor must be uint8, or floats from 0 to 1 that are not yet normalised.")
            pixels = (pixels.float() * 255).round().clamp(0, 255).to(torch.uint8)
        yield Image.fromarray(pixels.cpu().expand(3, -1, -1).permute(1, 2, 0).numpy())


def _spooled(classes: Mapping[str, Pictures], folder: Path, skip_bad_images: bool) -> dict[str, list[Sample]]:
    """Training reads each image many times, so they wait on disk and not in memory."""
    samples: dict[str, list[Sample]] = {}
    for number, (name, images) in enumerate(classes.items()):
        own = samples.setdefault(composed(str(name)), [])
        for position, (_, picture) in enumerate(read_pictures(images, skip_bad_images=skip_bad_images)):
            file = folder / f"{number}-{position}.png"
            picture.save(file, compress_level=1)
            own.append(FileSample(str(file), file_digest(file)[:20]))
        if not own:
            raise UserError(f"Class '{name}' has no training image.")
    if not samples:
        raise UserError("There are no classes to learn.")
    return dict(sorted(samples.items()))
