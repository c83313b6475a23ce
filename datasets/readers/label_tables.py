"""Reading a table of images and labels: which image each row means, and its class and split."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from acmap.datasets.readers import names, parquet
from acmap.datasets.readers.arrangement import Embedded, Entry, Source
from acmap.datasets.readers.columns import Column, label_columns, one_hot_columns, split_marks
from acmap.datasets.readers.columns import alike as alike
from acmap.datasets.readers.image_index import ImageIndex
from acmap.datasets.readers.reading import Reading
from acmap.datasets.readers.table_files import Rows, parsings
from acmap.support.errors import UserError
from acmap.support.names import composed

FOLDERS = "folders"  # as a `label_column`: the whole path of an image's folder
_ROWS_TRIED = 60


class NoLabelsError(UserError):
    """A table that lists images without labels, or no images."""


@dataclass
class LabelTable:
    entries: list[Entry] = field(default_factory=list)
    has_split: bool = False
    unlabelled: int = 0  # rows
    is_guess: bool = False  # Nothing shows that its labels are labels.
    names: dict[str, str] = field(default_factory=dict)  # of the classes that it numbers
    label_columns: list[str] = field(default_factory=list)  # None means that the labels are the folders' paths.
    split_columns: list[str] = field(default_factory=list)
    other_columns: list[str] = field(default_factory=list)  # that could have given labels or a split
    domain_of: dict[Source, str] = field(default_factory=dict)


def read_label_table(file: Path, index: ImageIndex, reading: Reading) -> LabelTable:
    """A row whose image is missing gives the path that it should have had, and so counts as a bad image."""
    own_mark = file.stem if names.split_named(file.stem) else index.split_folder(file)
    embedded = _embedded_column(file)
    header, rows, path_at = _embedded_parsing(file) if embedded else _best_parsing(file, index, own_mark)
    if not rows:
        raise NoLabelsError(f"{file.name} has no rows.")
    columns = [c for c in _columns(header, rows) if c.number - 1 != path_at and any(c.cells)]
    domains = [column for column in columns if column.is_called(reading.domain_column)][:1]
    columns = [column for column in columns if column not in domains]
    marks, split_columns = split_marks(file.name, columns, reading)
    if not marks or (own_mark and len(set(marks)) == 1):
        marks = [own_mark] * len(rows)
    if embedded:
        sources: list[Source] = [Embedded(file, embedded, row) for row in range(len(rows))]
        folders = [""] * len(rows)
    else:
        cells = _columns([], rows)[path_at].cells
        paths = [_image(cell, file, index, mark) for cell, mark in zip(cells, marks, strict=True)]
        sources, folders = list(paths), list(map(index.class_folders, cells, paths))
    table = LabelTable(split_columns=[column.name for column in split_columns])
    labels = _labels(table, file.name, [c for c in columns if c not in split_columns], folders, reading.label_column)
    for column in domains:
        table.domain_of = {source: composed(cell) for source, cell in zip(sources, column.cells, strict=True) if cell}
    for source, mark, label in zip(sources, marks, labels, strict=True):
        if not mark and isinstance(source, Path):  # Pictures of trains are a class, not a split.
            mark = index.split_folder(source.parent if source.parent.name == label.rpartition("/")[2] else source)
        if label:
            table.entries.append((mark or "train", label, source))
        else:
            table.unlabelled += 1
        table.has_split |= bool(mark)
    return table


def _embedded_column(file: Path) -> str | None:
    found = parquet.image_columns(file) if file.suffix.casefold() == ".parquet" else []
    if len(found := [name for name in found if not names.means_masks(name)]) > 1:
        raise UserError(f"{file.name} has several columns of images ({', '.join(found)}). Keep one.")
    return found[0] if found else None


def _embedded_parsing(file: Path) -> tuple[list[str], Rows, int]:
    header, *rows = next(parsings(file)) or [[]]
    return header, rows, -1


def _columns(header: list[str], rows: Rows) -> list[Column]:
    def cell(row: list[str], at: int) -> str:
        return row[at] if at < len(row) else ""

    width = max(map(len, [header, *rows]))
    return [Column(cell(header, at), at + 1, [cell(row, at) for row in rows]) for at in range(width)]


def _best_parsing(file: Path, index: ImageIndex, mark: str) -> tuple[list[str], Rows, int]:
    """The header, the rows and the column that names images, in the parsing where one names the most."""
    tried, split = [], names.split_named(mark)
    for rows in parsings(file):
        sample = rows[:: len(rows) // _ROWS_TRIED + 1]
        for at in range(min(30, max(map(len, sample), default=0))):
            cells = {row[at] for row in sample if at < len(row) and index.find(row[at], file, split)}
            # A row number can look like an image's name, so a cell with a suffix or a folder counts for more.
            weight = sum(3 if set(cell) & set("./\\") else 1 for cell in cells)
            is_even = 1 < len(sample[-1]) == len(sample[0])
            tried.append(((weight, is_even, len(sample[-1]) > 1, bool(rows[0][at:] and rows[0][at])), at, rows))
    (weight, *_), at, rows = max(tried, key=lambda each: each[0], default=((0,), 0, []))
    if not weight:
        raise NoLabelsError(f"No column of {file.name} names images that are in {index.root}.")
    first = next(place for place, row in enumerate(rows) if at < len(row) and index.find(row[at], file, split))
    width, suffix = Counter(map(len, rows)).most_common(1)[0][0], Path(rows[first][at]).suffix
    values = [set(column) for column in zip(*(row for row in rows[first:] if len(row) >= width), strict=False)]

    def is_data(row: list[str]) -> bool:  # though its image is missing
        repeats = any(cell and cell in seen for cell, seen in zip(row, values, strict=False))
        return at < len(row) and bool(row[at]) and (Path(row[at]).suffix == suffix if suffix else repeats)

    while first and is_data(rows[first - 1]):
        first -= 1
    header = rows[first - 1] if first and sum(map(bool, rows[first - 1])) >= min(width, 2) else []
    return header, [row for row in rows[first:] if row != header and not row[0].startswith("#") and any(row[at:])], at


def _image(cell: str, file: Path, index: ImageIndex, mark: str) -> Path:
    found = index.find(cell, file, names.split_named(mark))
    if len(found) > 1:
        raise UserError(f"In {file.name}, {cell!r} could be {found[0]} or {found[1]}. Give the paths in full.")
    return found[0] if found else file.parent / cell.replace("\0", "")


def _labels(table: LabelTable, file: str, columns: list[Column], folders: list[str], chosen: str | None) -> list[str]:
    """Also notes in `table` where they came from."""
    last_folders = [path.rpartition("/")[2] for path in folders]
    if used := [column for column in columns if column.is_called(chosen)][:1]:
        labels = used[0].cells
    elif chosen == FOLDERS:
        labels = folders
    elif chosen:
        valid = ", ".join(column.name for column in columns) or "none"
        raise NoLabelsError(f"{file} has no column {chosen!r} of labels. It has: {valid}.")
    elif used := one_hot_columns(columns):
        labels = [next(c.heading for c in used if float(c.cells[row])) for row in range(len(folders))]
    elif used := label_columns(file, columns):
        table.is_guess = bool(used[0].heading) and not used[0].says_labels
        labels = _by_name(table, file, used, columns, last_folders)
        used = used[:1]
    elif len(set(last_folders)) > 1:
        labels, table.is_guess = folders, any(column.heading for column in columns)
    elif columns and not columns[0].heading:  # No value repeats, as with row numbers, or with one image a class.
        labels, used, table.is_guess = columns[0].cells, columns[:1], True
    else:
        raise NoLabelsError(f"{file} has no column of labels.")
    table.label_columns = [column.name for column in used]
    table.other_columns = [
        c.name for c in columns if c not in used and c.sorts_into_groups and not alike(labels, c.cells)
    ]
    return labels


def _by_name(table: LabelTable, file: str, used: list[Column], columns: list[Column], folders: list[str]) -> list[str]:
    """Where numbers stand for classes that also have names, the names are used."""
    labels = used[0].cells
    if all(label.startswith("[") and label.endswith("]") for label in labels):
        raise UserError(f"{file} has a list of labels for each image. Give it one.")
    spellings = [*(column.cells for column in columns if column in used or column.says_labels), folders]
    named = next(
        (s for s in [labels, *spellings] if alike(labels, s) and all(s) and not "".join(s).isdecimal()), labels
    )
    table.names = {number: name for number, name in zip(labels, named, strict=True) if number != name}
    return named
