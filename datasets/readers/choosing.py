"""Choosing how to read a folder: by its class folders, by label tables, or by the user's `layout`."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from acmap.datasets.readers import names
from acmap.datasets.readers.arrangement import Entry, Layout, Source
from acmap.datasets.readers.image_index import ImageIndex
from acmap.datasets.readers.joining import joined, require_one_version, with_real_labels
from acmap.datasets.readers.label_tables import LabelTable, NoLabelsError, alike, read_table
from acmap.datasets.readers.layout import read_folders
from acmap.datasets.readers.patterns import read_pattern
from acmap.datasets.readers.reading import Reading
from acmap.datasets.readers.table_files import TABLE_SUFFIXES
from acmap.datasets.readers.walking import entries
from acmap.datasets.unread import refuse_unread_format
from acmap.support.errors import UserError, bullet_list
from acmap.support.names import composed, squash

_PLAINLY = 0.9  # the share of rows that must find their image, and of images that must have a row
_LIST_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".yaml", ".yml", ".mat", ".xlsx", ".xls", ".pkl")
_LIST_WORDS = {"label", "labels", "split", "splits", "annotation", "annotations", "annos", "metadata", "imagelabels"}
_SPLIT_LIST_WORDS = {"list", "set", "gt", "ground", "truth", "map", "solution", "images"}
_MADE_UP = {"submission", "sample", "prediction", "predictions", "preds", "results"}  # tables of a model's labels
_MOST_LISTS_A_FOLDER = 100  # Past that they are notes on single images.


def arrange(folder: Path, reading: Reading, *, to_benchmark: bool) -> Layout:
    lists = list(_lists(folder))
    if reading.labels:
        layout = _from_named_tables(folder, reading)
    elif reading.layout:
        layout = read_pattern(folder, reading.layout)
    else:
        layout = _unaided(folder, lists, reading.label_column, to_benchmark=to_benchmark)
    if unused := [layout.show(file) for file in lists if file not in layout.tables and _may_hold_labels(file)]:
        shown = ", ".join(unused[:12]) + ", …" * (len(unused) > 12)
        layout.notes.append(f"Not used, but perhaps labels or a split: {shown}. --set labels=FILE reads a table.")
    if not layout.train:
        raise UserError(f"{folder} has no training images, as it is read.")
    if len(layout.train) == 1 and to_benchmark and not reading.layout:
        raise UserError(f"{folder} has one class to benchmark, {next(iter(layout.train))}. Check its labels.")
    return layout


def _unaided(folder: Path, lists: list[Path], label_column: str | None, *, to_benchmark: bool) -> Layout:
    """Class folders stand, unless they are plainly wrong or a table gives the split that they lack."""
    by_folders, doubt = read_folders(folder, to_benchmark=to_benchmark)
    is_sound = not (doubt and doubt.is_plain)
    problems: list[str] = []
    if not is_sound or by_folders.test is None or label_column:
        candidates = [file for file in lists if file.suffix.casefold() in TABLE_SUFFIXES]
        base = by_folders if is_sound and len(by_folders.train) > 1 and not label_column else None
        candidates = _outside_classes(candidates, base) if base else candidates
        if candidates and (layout := _from_plain_tables(folder, candidates, label_column, base, problems)):
            return layout
    if doubt and not is_sound:
        if not by_folders.train:
            refuse_unread_format(folder)
        unused = [composed(str(file.relative_to(folder))) for file in lists if _may_hold_labels(file)]
        hint = f"\nNot read as labels: {', '.join(unused[:12])}.{bullet_list(problems[:6])}" if unused else ""
        way_out = "\nTables are read as CSV, TSV, JSON Lines, Parquet or lines of `path label`." * bool(unused)
        raise UserError(f"{folder}: {doubt.message}{hint}{way_out}")
    by_folders.notes += [doubt.message] if doubt else []
    return by_folders


def _outside_classes(files: list[Path], by_folders: Layout) -> list[Path]:
    """A table in one class's folder, such as of boxes, gives no labels."""
    classes_below = defaultdict(set)
    for label, place in {(label, each.parent) for _, label, each in by_folders.entries if isinstance(each, Path)}:
        for folder in (place, *place.parents):
            classes_below[folder].add(label)
    return [file for file in files if len(classes_below[file.parent]) != 1]


def _from_plain_tables(
    folder: Path, files: list[Path], label_column: str | None, by_folders: Layout | None, problems: list[str]
) -> Layout | None:
    index, tables = ImageIndex(folder), {}
    for file in files:
        try:
            table = read_table(file, index, label_column)
        except UserError as error:
            problems.append(str(error))
            continue
        labels, found = {label for _, label, _ in table.entries}, _found(table.entries, index)
        if len(found) < _PLAINLY * len(table.entries):
            problems.append(f"Only {len(found)} of the {len(table.entries)} images in {file.name} are there.")
        elif labels and not _MADE_UP & set(names.words(file.stem)):
            tables[file] = table
    tables = {file: table for file, table in tables.items() if table.has_split} or ({} if by_folders else tables)
    tables = with_real_labels(tables)
    try:
        require_one_version(tables, folder)
        listed = joined(tables)
    except UserError as error:
        problems.append(str(error))
        return None
    if by_folders and not _agrees(tables, listed, by_folders):
        return None
    if by_folders and not any(split == "train" for split, _, _ in listed):
        held_out = {source for _, _, source in listed}
        listed += [entry for entry in by_folders.entries if entry[2] not in held_out]
    found, places = _found(listed, index), {source.parent for _, _, source in listed if isinstance(source, Path)}
    meant = (
        {source for _, _, source in by_folders.entries}
        if by_folders
        else {f for f in index.files if f.parent in places}
    )
    repeats = len({label for _, label, _ in listed}) < len(listed)
    if not (repeats and len(meant & found) >= _PLAINLY * len(meant)):
        if listed:
            problems.append("Name the table with --set labels=FILE, since it does not plainly cover the images.")
        return None
    layout = _layout(folder, tables, listed, index)
    return None if by_folders and layout.test is None else layout


def _agrees(tables: dict[Path, LabelTable], listed: list[Entry], by_folders: Layout) -> bool:
    """Beside sound class folders, tables may give the split, but only if they sort the images as some folders do."""
    class_of = {source: label for _, label, source in by_folders.entries}
    rows = [
        (composed(label), class_of[each], each.parent.name)
        for _, label, each in listed
        if isinstance(each, Path) and each in class_of
    ]
    labels, classes, parents = ([row[at] for row in rows] for at in range(3))
    if any(split == "train" for split, _, _ in listed):
        return alike(labels, classes) or alike(labels, parents)
    named = {composed(label) for _, label, _ in listed}
    is_a_split = all(set(names.besides_split(file.stem)) <= _LIST_WORDS | _SPLIT_LIST_WORDS for file in tables)
    return is_a_split and labels == classes and len(named) > 1 and named <= by_folders.train.keys()


def _from_named_tables(folder: Path, reading: Reading) -> Layout:
    if reading.layout:
        raise UserError("Give labels or layout, not both.")
    index, tables, refusals = ImageIndex(folder), {}, []
    for file in (file for name in reading.labels or [] for file in _named_files(folder, name)):
        try:
            tables[file] = read_table(file, index, reading.label_column)
        except NoLabelsError as error:
            refusals.append(str(error))
    refusals += [f"{file.name} has no column of labels." for file in tables.keys() - with_real_labels(tables).keys()]
    if refusals:
        raise UserError("\n".join(refusals))
    return _layout(folder, tables, joined(tables), index)


def _named_files(folder: Path, name: str) -> list[Path]:
    """Inside the dataset, at any depth and with wildcards; or anywhere else."""
    path = Path(name).expanduser()
    if path.is_absolute():
        found = [path] if path.is_file() else sorted(path.parent.glob(path.name))
    else:
        found = (
            [folder / name] if (folder / name).is_file() else sorted(folder.glob(name)) or sorted(folder.rglob(name))
        )
    if not (found := [file for file in found if file.is_file()]):
        raise UserError(f"There is no table {name!r} in {folder}.")
    return found


def _found(listed: list[Entry], index: ImageIndex) -> set[Source]:
    files = set(index.files)
    return {source for _, _, source in listed if not isinstance(source, Path) or source in files}


def _layout(folder: Path, tables: dict[Path, LabelTable], listed: list[Entry], index: ImageIndex) -> Layout:
    layout = Layout.of(folder, listed, [])
    layout.tables = list(tables)
    layout.notes.append(f"The labels are from {', '.join(map(layout.show, layout.tables[:12]))}.")
    if unlabelled := sum(table.unlabelled for table in tables.values()):
        layout.notes.append(f"{unlabelled} row(s) have no label, and are not used.")
    if unlisted := sorted(set(index.files) - {source for _, _, source in listed}):
        layout.notes.append(f"{len(unlisted)} image(s) have no label and are not used: {layout.show(unlisted[0])}, ….")
    spellings: dict[str, str] = {}
    for name in layout.train:
        if (other := spellings.setdefault(squash(unicodedata.normalize("NFKC", name)) or name, name)) != name:
            layout.notes.append(f"The labels {other!r} and {name!r} look alike, but are taken as two classes.")
    return layout


def _lists(folder: Path, depth: int = 4) -> Iterator[Path]:
    """Files near the top that could hold labels or a split."""
    children = list(entries(folder))
    files = [child for child in children if child.suffix.casefold() in _LIST_SUFFIXES and child.is_file()]
    if len(files) <= _MOST_LISTS_A_FOLDER or files[0].suffix == ".parquet":
        yield from files
    for child in children if depth else ():
        if child.is_dir():
            yield from _lists(child, depth - 1)


def _may_hold_labels(file: Path) -> bool:
    if file.suffix.casefold() in (".csv", ".tsv", ".jsonl", ".parquet", ".lst", ".xlsx", ".mat"):
        return True
    return names.mentions_split(file.stem) or bool(_LIST_WORDS & set(names.words(file.stem)))
