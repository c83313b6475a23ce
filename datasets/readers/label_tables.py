"""Reading a table of images and labels: which column is which, and which image each row means."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from acmap.datasets.readers import names, parquet
from acmap.datasets.readers.arrangement import Embedded, Entry, Source
from acmap.datasets.readers.image_index import ImageIndex
from acmap.datasets.readers.table_files import Rows, parsings
from acmap.support.errors import UserError
from acmap.support.names import squash

_LABEL_WORDS = {"label", "labels", "class", "category", "target", "species", "breed"}
_SPLIT_COLUMNS = {"split", "set", "subset", "partition", "phase", "usage"}
_IS_TRAINING = {"istrain", "istraining", "istrainingimage", "train"}
_IS_HELD_OUT: dict[str, names.SplitName] = {"isvalid": "val", "isval": "val", "istest": "test"}
_NEVER_LABELS = {"fold", "kfold", "index", "source"}
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no"}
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


def read_table(file: Path, index: ImageIndex, label_column: str | None) -> LabelTable:
    """A row whose image is missing gives the path that it should have had, and so counts as a bad image."""
    own_split = names.split_named(file.stem) or index.split_of(file)
    embedded = parquet.image_columns(file) if file.suffix.casefold() == ".parquet" else []
    if len(embedded := [name for name in embedded if not names.means_masks(name)]) > 1:
        raise UserError(f"{file.name} has several columns of images ({', '.join(embedded)}). Keep one.")
    if embedded:
        header, *rows = next(parsings(file)) or [[]]
        path_column = None
    else:
        header, rows, path_column = _best_parsing(file, index, own_split)
    if not rows:
        raise NoLabelsError(f"{file.name} has no rows.")
    columns = [[row[at] if at < len(row) else "" for row in rows] for at in range(max(map(len, [header, *rows])))]
    headings = [*header, *[""] * len(columns)]
    others = {at: cells for at, cells in enumerate(columns) if at != path_column and any(cells)}
    splits = _take_splits(file, headings, others) or [own_split] * len(rows)
    sources: list[Source] = [Embedded(file, embedded[0], row) for row in range(len(rows))] if embedded else []
    if path_column is not None:
        sources = [_image(cell, file, index, split) for cell, split in zip(columns[path_column], splits, strict=True)]
    table = LabelTable()
    labels = _labels(table, file, headings, others, sources, label_column)
    for source, split, label in zip(sources, splits, labels, strict=True):
        if split is None and isinstance(source, Path):  # Pictures of trains are a class, not a split.
            split = index.split_of(source.parent if source.parent.name == label else source)
        table.entries += [(split or "train", label, source)] if label else []
        table.unlabelled += not label
        table.has_split |= split is not None
    return table


def _best_parsing(file: Path, index: ImageIndex, split: names.SplitName | None) -> tuple[list[str], Rows, int]:
    """The header, the rows and the column that names images, in the parsing where one names the most."""
    tried = []
    for rows in parsings(file):
        sample = rows[:: len(rows) // _ROWS_TRIED + 1]
        for at in range(min(30, max(map(len, sample), default=0))):
            cells = {row[at] for row in sample if at < len(row) and index.find(row[at], file, split)}
            # A row number can look like an image's name, so a cell with a suffix or a folder counts for more.
            weight = sum(1 + 2 * any(mark in cell for mark in "./\\") for cell in cells)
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


def _image(cell: str, file: Path, index: ImageIndex, split: names.SplitName | None) -> Path:
    found = index.find(cell, file, split)
    if len(found) > 1:
        raise UserError(f"In {file.name}, {cell!r} could be {found[0]} or {found[1]}. Give the paths in full.")
    return found[0] if found else file.parent / cell.replace("\0", "")


def _take_splits(file: Path, headings: list[str], others: dict[int, list[str]]) -> list[names.SplitName | None] | None:
    for at, cells in others.items():
        heading, values = squash(headings[at]), {cell.casefold() for cell in cells}
        if heading in _IS_TRAINING and values <= _YES | _NO:
            return ["train" if cell.casefold() in _YES else "test" for cell in others.pop(at)]
        if heading in _IS_HELD_OUT and values <= _YES | _NO:
            return [_IS_HELD_OUT[heading] if cell.casefold() in _YES else "train" for cell in others.pop(at)]
        unknown = sorted(value for value in values if not names.split_named(value))
        if heading == "split" and unknown:
            raise UserError(f"In {file.name}, the split {unknown[0]!r} is none of train, val and test.")
        if (heading in _SPLIT_COLUMNS and len(unknown) < len(values)) or not unknown:
            if unknown:
                raise UserError(f"In {file.name}, the {headings[at]} {unknown[0]!r} is none of train, val and test.")
            return [names.split_named(cell) for cell in others.pop(at)]
    return None


def _labels(
    table: LabelTable,
    file: Path,
    headings: list[str],
    others: dict[int, list[str]],
    sources: list[Source],
    chosen: str | None,
) -> list[str]:
    valid = ", ".join(headings[at] or str(at + 1) for at in others)
    folders = [source.parent.name if isinstance(source, Path) else "" for source in sources]
    if chosen:
        found = [at for at in others if squash(chosen) in (squash(headings[at]), str(at + 1))]
        if not found:
            raise NoLabelsError(f"{file.name} has no column {chosen!r} of labels. It has: {valid or 'none'}.")
        return others[found[0]]
    if one_hot := _from_one_hot(headings, others):
        return one_hot
    plain = [at for at in others if squash(headings[at]) == "label"]
    worded = [at for at in others if _LABEL_WORDS & set(names.words(headings[at]))]
    repeating = [
        at for at, cells in others.items() if len(set(cells)) < len(cells) and squash(headings[at]) not in _NEVER_LABELS
    ]
    found = plain or worded or (repeating if any(headings) else repeating[:1])
    table.is_guess = any(headings) and not worded
    if not found and len(set(folders)) > 1:  # A list of paths alone: the folders are the classes.
        return folders
    if not (found or any(headings)):  # No value repeats, as with row numbers, or with one image a class.
        found, table.is_guess = list(others)[:1], True
    if not found:
        raise NoLabelsError(f"{file.name} has no column of labels.")
    labels = others[found[0]]
    if not all(alike(labels, others[at]) for at in found):
        raise UserError(f"{file.name} has several columns that could be the labels ({valid}). Set label_column=NAME.")
    if all(label.startswith("[") and label.endswith("]") for label in labels):
        raise UserError(f"{file.name} has a list of labels for each image. Give it one.")
    # Where numbers stand for classes that also have names, the names are used.
    spellings = [labels, *(others[at] for at in (*found, *worded)), folders]
    named = next((s for s in spellings if alike(labels, s) and not "".join(s).isdecimal() and all(s)), labels)
    table.names = {number: name for number, name in zip(labels, named, strict=True) if number != name}
    return named


def _from_one_hot(headings: list[str], others: dict[int, list[str]]) -> list[str] | None:
    """A column for each class, with a 1 in one of them."""
    flags = {
        headings[at]: cells for at, cells in others.items() if set(cells) <= {"0", "1", "0.0", "1.0"} and headings[at]
    }
    marked = [
        [name for name, cell in zip(flags, row, strict=True) if float(cell)]
        for row in zip(*flags.values(), strict=True)
    ]
    labels = [each[0] for each in marked if len(each) == 1]
    return labels if len(labels) == len(marked) and len(set(labels)) > 1 else None


def alike(first: list[str], second: list[str]) -> bool:
    """Whether the two sort the rows into the same classes, and several."""
    return first == second or 1 < len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))
