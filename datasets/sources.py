"""Opening a dataset by name or path."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from acmap.datasets import download
from acmap.datasets.archives import archive_stem, require_folder_or_archive, unpack
from acmap.datasets.catalogue import CATALOGUE, DIGITS, NAMES, Entry, known_name
from acmap.datasets.images import Dataset, FileSample, Sample
from acmap.datasets.readers.folders import Survey, survey_folder
from acmap.datasets.readers.packed import find_cifar, load_cifar, load_digits
from acmap.support.errors import UserError
from acmap.support.files import remembered_digest
from acmap.support.names import composed, unknown


def resolve_source(text: str, relative_to: Path = Path()) -> str:
    """A catalogue name, or an absolute path that exists."""
    if name := known_name(text):
        return name
    path = relative_to / os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if text.strip() and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an impossible name)
        return os.path.abspath(path)  # noqa: PTH100 (a link keeps its own name)
    raise UserError(f"{unknown('dataset', text, NAMES)} Nor is there a folder or archive at {str(path)!r}.")


def source_name(source: str) -> str:
    return source if source in NAMES else composed(archive_stem(Path(source)))


def is_present(source: str, data: Path) -> bool:
    return source not in CATALOGUE or download.find_folder(CATALOGUE[source], data) is not None


def source_folder(source: str, data: Path) -> Path:
    """Where the source's files are, after any download and unpacking."""
    if source in CATALOGUE:
        return download.fetch(CATALOGUE[source], data)
    path = Path(source)
    require_folder_or_archive(path)
    if path.is_dir():
        return path
    folder = data / "unpacked" / remembered_digest(path)[:20]
    if not folder.exists():
        unpack(path, folder)
    return folder


def open_dataset(source: str, data: Path, *, skip_bad_images: bool = False) -> Dataset:
    return _read(
        source, data, lambda survey: survey.require_usable(source_name(source), skip_bad_images=skip_bad_images)
    )


def inspect_source(source: str, data: Path) -> tuple[Dataset, list[str]]:
    """What can be read of it, and every problem. It downloads nothing."""
    if not (is_present(source, data) or (data / CATALOGUE[source].archive).exists()):
        raise UserError(f"{source} is not in {data}. Get it with `acmap data fetch {source}`.")
    problems: list[str] = []
    return _read(source, data, lambda survey: problems.extend(survey.bad_classes + survey.bad_images)), problems


def _read(source: str, data: Path, check: Callable[[Survey], None]) -> Dataset:
    if source == DIGITS:
        return load_digits()
    name, folder = source_name(source), source_folder(source, data)
    if cifar := find_cifar(folder):
        dataset = load_cifar(cifar, name)
    else:
        survey = survey_folder(folder, as_papers_do=source in CATALOGUE)
        check(survey)
        dataset = survey.as_dataset(name)
    if source in CATALOGUE:
        return _compare_with_standard(dataset, CATALOGUE[source], folder)
    return replace(dataset, standard=None)


def _compare_with_standard(dataset: Dataset, entry: Entry, folder: Path) -> Dataset:
    if dataset.counts != entry.counts:
        difference = f"its classes, training and test images number {dataset.counts}, not {entry.counts}"
    elif dataset.standard is False or download.came_from_other_archive(entry, folder):
        difference = "its checksum differs"
    else:
        return replace(dataset, standard=True)
    note = f"This is not the standard {entry.title}: {difference}."
    return replace(dataset, standard=False, notes=(*dataset.notes, note))


def placeholder(entry: Entry) -> Dataset:
    """A dataset of the right size with no files behind it, for planning before a download."""
    classes, train, test = entry.counts

    def spread(split: str, total: int) -> list[list[Sample]]:
        return [[FileSample("", f"{entry.name}:{split}:{i}") for i in range(c, total, classes)] for c in range(classes)]

    return Dataset(entry.name, [str(c) for c in range(classes)], spread("train", train), spread("test", test))
