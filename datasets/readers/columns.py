"""Which of a table's columns holds the labels, and which the split. Where several could, the user is asked."""

from collections.abc import Iterable
from typing import NamedTuple

from acmap.datasets.readers import names
from acmap.datasets.readers.reading import Reading, as_flags
from acmap.support.errors import UserError, bullet_list
from acmap.support.names import squash

_LABEL_HEADINGS = {"label", "labels", "class", "category", "target", "species", "breed"}
_FORMS_OF_A_LABEL = {"id", "idx", "index", "name", "num", "number", "str", "text"}
_NEVER_LABELS = {"fold", "kfold", "index", "source"}
_SPLIT_HEADINGS = {"split", "set", "subset", "partition", "phase", "usage"}
_AROUND_A_SPLIT = {"is", "in", "for", "use", "used", "set", "split", "image", "img", "data", "flag"}
_YES, _NO = {"1", "1.0", "true", "t", "yes", "y", "x"}, {"0", "0.0", "false", "f", "no", "n", ""}


class Column(NamedTuple):
    heading: str
    number: int  # from 1
    cells: list[str]

    @property
    def name(self) -> str:
        return self.heading or str(self.number)

    @property
    def values(self) -> set[str]:
        return {cell.casefold() for cell in self.cells}

    @property
    def sorts_into_groups(self) -> bool:
        return 1 < len(set(self.cells)) <= len(self.cells) / 2

    @property
    def says_labels(self) -> bool:
        """`class_id` and `fine_label` do. `age_category` does not."""
        words = set(names.words(self.heading)) - _FORMS_OF_A_LABEL
        return "label" in words or (len(words) == 1 and words <= _LABEL_HEADINGS)

    def is_called(self, name: str | None) -> bool:
        return name is not None and squash(name) in (squash(self.heading), str(self.number))


def alike(first: list[str], second: list[str]) -> bool:
    """Whether the two sort the rows into the same classes, and several."""
    return first == second or 1 < len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def label_columns(table: str, columns: list[Column]) -> list[Column]:
    """Those that hold the labels, in one spelling or another. None, if no column could."""
    repeating = [c for c in columns if len(set(c.cells)) < len(c.cells) and squash(c.heading) not in _NEVER_LABELS]
    if not any(column.heading for column in columns):
        return repeating[:1]  # Lists put the label right after the path.
    found = (
        [column for column in columns if squash(column.heading) == "label"]
        or [column for column in columns if column.says_labels]
        or [column for column in repeating if column.sorts_into_groups]
        or repeating
    )
    if not all(alike(found[0].cells, column.cells) for column in found):
        raise _question(
            f"{table} has several columns that could be the labels", ({"label_column": c.name} for c in found)
        )
    return found


def one_hot_columns(columns: list[Column]) -> list[Column]:
    """A column for each class, with a 1 in one of them."""
    flags = [column for column in columns if column.heading and column.values <= {"0", "1", "0.0", "1.0"}]
    one_a_row = all(sum(map(float, row)) == 1 for row in zip(*(column.cells for column in flags), strict=True))
    return flags if one_a_row and sum(bool(column.values & _YES) for column in flags) > 1 else []


def split_marks(table: str, columns: list[Column], reading: Reading) -> tuple[list[str], list[Column]]:
    """Each row's split, as the table spells it, and the columns that gave it. Both are empty if none does."""
    if reading.split_column:
        columns = [column for column in columns if column.is_called(reading.split_column)]
    else:
        columns = [c for c in columns if not (c.says_labels or c.is_called(reading.label_column))]
    if columns and (reading.test_values or reading.val_values):
        return _by_given_values(table, columns[0], reading), columns
    flags = [column for column in columns if _flagged_split(column)]
    if [squash(flag.heading) for flag in flags] == ["valid"] and not reading.split_column:
        raise _unclear(table, flags[0])  # It may as well mark the images that are in order.
    named = [c for c in columns if c not in flags and (reading.split_column or _names_splits(c))]
    named = [column for column in named if len(column.values) > 1] or named[:1]
    for column in named:
        if not all(map(names.split_named, column.values)):
            raise _unclear(table, column)
    if len({tuple(map(names.split_named, column.cells)) for column in named}) > 1:
        raise _question(f"{table} has several splits", ({"split_column": column.name} for column in named))
    unmarked = ["train"] * len(flags[0].cells) if flags else []
    marks = named[0].cells if named else unmarked
    return _with_flags(marks, flags), [*named[:1], *flags]


def _flagged_split(column: Column) -> names.SplitName | None:
    """`test` for a column `is_test` of yes and no."""
    heading = column.heading
    if len(names.words(heading)) == 1:
        heading = heading.casefold().removeprefix("is").removesuffix("image")
    is_flag = column.values <= _YES | _NO and set(names.besides_split(heading)) <= _AROUND_A_SPLIT
    return names.split_named(heading) if is_flag else None


def _names_splits(column: Column) -> bool:
    known = [value for value in column.values if names.split_named(value)]
    if len(known) == len(column.values) or squash(column.heading) == "split":
        return True
    bare = [value for value in known if all(w.isdecimal() or w == "set" for w in names.besides_split(value))]
    holds_out = any(names.split_named(value) != "train" for value in bare)  # Trains are often a class.
    return holds_out or bool(known and squash(column.heading) in _SPLIT_HEADINGS)


def _with_flags(marks: list[str], flags: list[Column]) -> list[str]:
    """A row that any column holds out is held out."""
    marks, splits = list(marks), {flag.number: _flagged_split(flag) for flag in flags}
    not_training = "val" if "test" in splits.values() else "test"
    for split in ("train", "val", "test"):
        for flag in (flag for flag in flags if splits[flag.number] == split):
            for row, cell in enumerate(flag.cells):
                if split != "train" and cell.casefold() in _YES:
                    marks[row] = next(filter(names.split_named, names.words(flag.heading)), split)
                elif split == "train" and cell.casefold() in _NO and names.split_named(marks[row]) == "train":
                    marks[row] = not_training
    return marks


def _by_given_values(table: str, column: Column, reading: Reading) -> list[str]:
    given = {value.casefold(): "val" for value in reading.val_values or ()}
    given |= {value.casefold(): "test" for value in reading.test_values or ()}
    if absent := sorted(given.keys() - column.values):
        raise UserError(f"In {table}, no row has {absent[0]!r} in the column {column.name!r}.")
    return [given.get(cell.casefold()) or (cell if names.split_named(cell) else "train") for cell in column.cells]


def _unclear(table: str, column: Column) -> UserError:
    values = sorted(column.values)
    tested = [value for value in values if names.split_named(value) == "test"] or "VALUE"
    problem = (
        f"In {table}, the column {column.name!r} may be the split, but it holds {', '.join(map(repr, values[:8]))}"
    )
    return _question(problem, [{"split_column": column.name, "test_values": tested}, {"split_column": "none"}])


def _question(problem: str, answers: Iterable[dict[str, object]]) -> UserError:
    return UserError(f"{problem}. Choose one of:{bullet_list([as_flags(answer) for answer in answers])}")
