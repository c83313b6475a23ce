"""Opening a dataset by name or path."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from acmap.datasets import download
from acmap.datasets.archives import archive_stem, require_folder_or_archive, unpack
from acmap.datasets.catalogue import CATALOGUE, DIGITS, NAMES, BuiltInDataset, data_folder, known_name
from acmap.datasets.chaining import JOIN, chained
from acmap.datasets.copies import as_copy, built_in_with
from acmap.datasets.images import Dataset, FileSample, Sample
from acmap.datasets.readers.folders import Survey, survey_folder
from acmap.datasets.readers.packed import find_cifar, load_cifar, load_digits
from acmap.datasets.readers.reading import Reading
from acmap.datasets.readers.table_files import TABLE_SUFFIXES
from acmap.datasets.sampling import hold_out
from acmap.support.errors import UserError
from acmap.support.files import anchored, existing, remembered_digest, writing_in
from acmap.support.names import composed, unknown
from acmap.support.terminal import log

if TYPE_CHECKING:
    from acmap.datasets.readers.pictures import Pictures

_MAY_BE_A_COPY = (
    "Its classes are those of {}, but it runs as your own data, without the papers' settings: they do not normalise "
    "pixels, which can be worth several points. If it is a whole copy, give it as {}=PATH."
)


def resolve_source(text: str, relative_to: Path = Path()) -> str:
    """A catalogue name or an absolute path that exists; or several of those in a row."""
    return JOIN.join(parts_of(text, relative_to))


def parts_of(text: str, relative_to: Path = Path()) -> list[str]:
    """A name that has a + of its own is taken whole."""
    pieces = text.split(JOIN)
    for end in range(len(pieces), 0, -1):
        first = JOIN.join(pieces[:end])
        if found := known_name(first) or existing(first, relative_to):
            return [str(found), *(parts_of(JOIN.join(pieces[end:]), relative_to) if pieces[end:] else [])]
    name = pieces[0] or text
    raise UserError(f"{unknown('dataset', name, NAMES)} Nor is there a folder or file at {str(relative_to / name)!r}.")


def _row(source: str) -> list[str]:
    """The parts of a resolved source. It stays one if it has gone since."""
    with suppress(UserError):
        return parts_of(source) if JOIN in source else [source]
    return [source]


def split_copy(text: str, relative_to: Path = Path()) -> tuple[str, dict[str, str]]:
    """The source and the settings that `cifar100=PATH` stands for. Any other text is a source without settings."""
    name, _, path = text.partition("=")
    if path and (source := known_name(name.strip())) and not existing(text, relative_to):
        return source, {"from_copy": str(anchored(path.strip(), relative_to))}
    return text, {}


def source_name(source: str) -> str:
    if len(parts := _row(source)) > 1:
        return JOIN.join(map(source_name, parts))
    path = Path(source)
    if _is_table(path):  # labels.csv says less than its folder does
        return composed(path.parent.name)
    return source if source in NAMES else composed(archive_stem(path))


def _is_table(path: Path) -> bool:
    return path.suffix.casefold() in TABLE_SUFFIXES and path.is_file()


def is_present(source: str, data: Path) -> bool:
    return not absent_entries(source, data)


def absent_entries(source: str, data: Path) -> list[BuiltInDataset]:
    """The built-in datasets that it needs and that are not unpacked yet."""
    entries = [CATALOGUE[part] for part in _row(source) if part in CATALOGUE]
    return [entry for entry in entries if download.find_folder(entry, data) is None]


def source_folder(source: str, data: Path) -> Path:
    """Where the source's files are, after any download and unpacking."""
    if source in CATALOGUE:
        return download.fetch(CATALOGUE[source], data)
    path = Path(source)
    if path.is_dir() or _is_table(path):
        return path if path.is_dir() else path.parent
    require_folder_or_archive(path)
    folder = data / "unpacked" / remembered_digest(path)[:20]
    if not folder.exists():
        with writing_in(data, "--data-dir"):
            unpack(path, folder)
    return folder


def open_dataset(source: str, data: Path, *, skip_bad_images: bool = False, reading: Reading | None = None) -> Dataset:
    reading = reading or Reading(skip_bad_images=skip_bad_images)

    def check(survey: Survey) -> None:
        survey.require_usable(source_name(source), skip_bad_images=reading.skip_bad_images)

    return _read(source, data, reading, check)


@contextmanager
def labelled_images(
    images: "str | PathLike[str] | Mapping[str, Pictures]", reading: Reading, *, skip_bad_images: bool
) -> Iterator[dict[str, list[Sample]]]:
    """A dataset's test images by class, or all its images if it has no split."""
    from acmap.datasets.readers.pictures import as_folder, training_classes  # Reading a suite must not need torch.

    if not isinstance(images, str | PathLike):
        with training_classes(images, skip_bad_images=skip_bad_images) as classes:
            yield classes
        return
    source = resolve_source(str(images))
    reading = reading.model_copy(update={"skip_bad_images": skip_bad_images})
    if not existing(source) or find_cifar(Path(source)):
        dataset = open_dataset(source, data_folder(), reading=reading)
        yield dict(zip(dataset.classes, dataset.test, strict=True))
        return
    with as_folder(Path(source)) as folder:
        folder = source_folder(str(folder), data_folder())
        survey = _survey(source, folder, reading, lambda s: s.require_usable(source, skip_bad_images=skip_bad_images))
        for note in survey.notes:
            log.warning("%s", note)
        yield survey.train if survey.test is None else survey.test


def inspect_source(source: str, data: Path, reading: Reading | None = None) -> tuple[Dataset, list[str]]:
    """What can be read of it, and every problem. It downloads nothing."""
    reading = reading or Reading()
    for entry in [] if reading.from_copy else absent_entries(source, data):
        if not (data / entry.archive).exists():
            raise UserError(f"{entry.name} is not in {data}. Get it with `acmap data fetch {entry.name}`.")
    problems: list[str] = []
    dataset = _read(source, data, reading, lambda s: problems.extend(s.bad_classes + s.bad_images))
    return dataset, problems


def _read(source: str, data: Path, reading: Reading, check: Callable[[Survey], None]) -> Dataset:
    if reading.from_copy:
        return scored_on(_read_copy(source, reading.from_copy, data, reading, check), reading)
    if len(parts := _row(source)) > 1:
        return chained([_read(part, data, reading, check) for part in parts])
    if source == DIGITS:
        return scored_on(load_digits(), reading)
    name, folder = source_name(source), source_folder(source, data)
    if cifar := find_cifar(folder):
        dataset = scored_on(load_cifar(cifar, name, with_test=reading.evaluate_on == "test"), reading)
    else:
        dataset = _survey(source, folder, reading, check).as_dataset(name)
    if source in CATALOGUE:
        return _compare_with_standard(dataset, CATALOGUE[source], folder, reading)
    if entry := built_in_with(dataset.classes):
        dataset = replace(dataset, notes=(*dataset.notes, _MAY_BE_A_COPY.format(entry.title, entry.name)))
    return replace(dataset, standard=None)


def _survey(source: str, folder: Path, reading: Reading, check: Callable[[Survey], None]) -> Survey:
    if _is_table(Path(source)) and not reading.labels:
        reading = reading.model_copy(update={"labels": (source,)})
    survey = survey_folder(folder, as_papers_do=source in CATALOGUE, reading=reading)
    check(survey)
    return survey


def _read_copy(source: str, path: str, data: Path, reading: Reading, check: Callable[[Survey], None]) -> Dataset:
    if source not in CATALOGUE:
        raise UserError(f"from_copy is for a built-in dataset ({', '.join(CATALOGUE)}), not {source_name(source)}.")
    if not existing(path):
        raise UserError(f"There is no copy of {source} at {path}.")
    folder = source_folder(path, data)
    if cifar := find_cifar(folder):
        arrays = load_cifar(cifar, source)
        train, test = (dict(zip(arrays.classes, split, strict=True)) for split in (arrays.train, arrays.test))
        return as_copy(CATALOGUE[source], train, test, path)
    survey = _survey(path, folder, reading.model_copy(update={"evaluate_on": "test"}), check)
    return replace(as_copy(CATALOGUE[source], survey.train, survey.test, path), read_as=survey.read_as)


def scored_on(dataset: Dataset, reading: Reading) -> Dataset:
    """For data with a test split and no other."""
    if reading.evaluate_on == "test":
        return dataset
    parts = [hold_out(samples, reading.val_share) for samples in dataset.train]
    return replace(dataset, train=[part[1] for part in parts], test=[part[0] for part in parts])


def _compare_with_standard(dataset: Dataset, entry: BuiltInDataset, folder: Path, reading: Reading) -> Dataset:
    classes, train, scored = dataset.counts
    counts = dataset.counts if reading.evaluate_on == "test" else (classes, train + scored, entry.counts[2])
    if counts != entry.counts:
        difference = f"its classes, training and test images number {counts}, not {entry.counts}"
    elif dataset.standard is False or download.came_from_other_archive(entry, folder):
        difference = "its checksum differs"
    else:
        return replace(dataset, standard=True)
    note = f"This is not the standard {entry.title}: {difference}."
    return replace(dataset, standard=False, notes=(*dataset.notes, note))


def stand_in(source: str, data: Path, reading: Reading) -> Dataset:
    """The dataset, with placeholders for what is yet to be downloaded."""
    if len(parts := _row(source)) > 1:
        return chained([stand_in(part, data, reading) for part in parts])
    if is_present(source, data):
        return open_dataset(source, data, reading=reading)
    return scored_on(placeholder(CATALOGUE[source]), reading)


def placeholder(entry: BuiltInDataset) -> Dataset:
    """A dataset of the right size with no files behind it, for planning before a download."""
    classes, train, test = entry.counts

    def spread(split: str, total: int) -> list[list[Sample]]:
        return [[FileSample("", f"{entry.name}:{split}:{i}") for i in range(c, total, classes)] for c in range(classes)]

    return Dataset(entry.name, [str(c) for c in range(classes)], spread("train", train), spread("test", test))
