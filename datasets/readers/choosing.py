"""Choosing how to read a folder: by its class folders, by label tables, or by the user's `layout`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from acmap.datasets.images import ReadAs
from acmap.datasets.readers import names
from acmap.datasets.readers.arrangement import Layout
from acmap.datasets.readers.layout import read_folders
from acmap.datasets.readers.patterns import read_pattern
from acmap.datasets.readers.reading import Reading
from acmap.datasets.readers.table_files import TABLE_SUFFIXES
from acmap.datasets.readers.table_layouts import from_named_tables, from_plain_tables
from acmap.datasets.readers.walking import entries
from acmap.datasets.unsupported import refuse_unsupported_format
from acmap.support.errors import UserError, bullet_list
from acmap.support.names import composed, some_of, unknown

_LIST_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".yaml", ".yml", ".mat", ".xlsx", ".xls", ".pkl", ".npy", ".npz")
_PROSE = {"readme", "license", "licence", "copyright", "citation", "notes"}
_MOST_LISTS_A_FOLDER = 100  # Past that they are notes on single images.


def arrange(folder: Path, reading: Reading, *, to_benchmark: bool) -> Layout:
    lists = list(_lists(folder))
    by_pattern = read_pattern(folder, reading.layout) if reading.layout else None
    if reading.labels:
        layout = from_named_tables(folder, reading, by_pattern)
    else:
        layout = by_pattern or _unaided(folder, lists, reading, to_benchmark=to_benchmark)
    _check_domains(layout, reading)
    if not layout.train:
        raise UserError(f"{folder} has no training images, as it is read.")
    if len(layout.train) == 1 and to_benchmark and not reading.layout:
        raise UserError(f"{folder} has one class to benchmark, {next(iter(layout.train))}. Check its labels.")
    may_matter = {*_outside_classes(lists, layout), *(file for file in lists if names.mentions_split(file.stem))}
    if unused := [layout.show(file) for file in lists if file in may_matter and file not in layout.tables]:
        layout.notes.append(
            f"Not used, but perhaps labels or a split: {some_of(unused)}. --set labels=FILE reads a table."
        )
    layout.notes += _marked_but_trained_on(layout)
    return layout


def _unaided(folder: Path, lists: list[Path], reading: Reading, *, to_benchmark: bool) -> Layout:
    """Class folders stand, unless they are plainly wrong or a table gives the split that they lack."""
    by_folders, problem = read_folders(folder, to_benchmark=to_benchmark)
    folders_are_wrong = problem is not None and problem.is_plain
    wants_table = bool(reading.label_column or reading.split_column or reading.domain_column)
    table_problems: list[str] = []
    if wants_table or folders_are_wrong or by_folders.test is None:
        tables = [file for file in lists if file.suffix.casefold() in TABLE_SUFFIXES]
        classes = None  # With them, a table need only give the split.
        if len(by_folders.train) > 1 and not (folders_are_wrong or wants_table):
            classes, tables = by_folders, _outside_classes(tables, by_folders)
        if tables and (by_tables := from_plain_tables(folder, tables, reading, classes, table_problems)):
            return by_tables
    if problem and folders_are_wrong:
        if not by_folders.train:
            refuse_unsupported_format(folder)
        raise UserError(f"{folder}: {problem.message}{_about_unread_lists(folder, lists, table_problems)}")
    if problem:
        by_folders.notes.append(problem.message)
    if wants_table:
        by_folders.notes.append(f"No table has the column that was asked for.{bullet_list(table_problems[:6])}")
    return by_folders


def _about_unread_lists(folder: Path, lists: list[Path], problems: list[str]) -> str:
    if not lists:
        return ""
    unused = some_of([composed(str(file.relative_to(folder))) for file in lists])
    formats = "Tables are read as CSV, TSV, JSON Lines, Parquet or lines of `path label`."
    return f"\nNot read as labels: {unused}.{bullet_list(problems[:6])}\n{formats}"


def _check_domains(layout: Layout, reading: Reading) -> None:
    """Also moves the images of `test_domains` to the test split."""
    if not (layout.domain_of or reading.domain_column or reading.test_domains):
        return
    if lacking := [source for _, _, source in layout.entries if source not in layout.domain_of]:
        way_out = "Give a layout with {domain}, or the domain_column of its table."
        raise UserError(f"{len(lacking)} image(s) have no domain, such as {layout.show(lacking[0])}. {way_out}")
    tested = {composed(name) for name in reading.test_domains or ()}
    if absent := sorted(tested - set(layout.domain_of.values())):
        raise UserError(f"test_domains: {unknown('domain', absent[0], layout.domain_of.values())}")
    if tested:
        marked = [
            ("test" if layout.domain_of[each] in tested else mark, label, each) for mark, label, each in layout.entries
        ]
        if all(mark == "test" for mark, _, _ in marked):
            raise UserError("test_domains leaves no domain to train on.")
        moved = Layout.of(layout.root, marked, [])
        layout.train, layout.test, layout.val = moved.train, moved.test, moved.val
        split = f"the test domains {some_of(sorted(tested))}"
        layout.read_as = ReadAs(
            layout.read_as.classes, split, layout.read_as.settings | {"test_domains": sorted(tested)}
        )


def _outside_classes(files: list[Path], layout: Layout) -> list[Path]:
    """A table in one class's folder, such as of boxes, gives no labels."""
    classes_below = defaultdict(set)
    for label, place in {(label, each.parent) for _, label, each in layout.entries if isinstance(each, Path)}:
        for folder in (place, *place.parents):
            classes_below[folder].add(label)
    return [file for file in files if len(classes_below[file.parent]) != 1]


def _marked_but_trained_on(layout: Layout) -> list[str]:
    """However the data was read, a training image's path should not call it a test or validation image."""
    trained = [
        (label, layout.show(each)) for label, files in layout.train.items() for each in files if isinstance(each, Path)
    ]
    marks = {path: names.held_out_words(path) - names.held_out_words(label) for label, path in trained}
    everywhere = set.intersection(*marks.values()) if marks else set()
    if marked := [path for path, words in marks.items() if words - everywhere]:
        return [f"{len(marked)} image(s) are trained on, though their path names another split: {some_of(marked, 3)}."]
    return []


def _lists(folder: Path, depth: int = 4) -> Iterator[Path]:
    """Files near the top that could hold labels or a split."""
    children = list(entries(folder))
    files = [child for child in children if child.suffix.casefold() in _LIST_SUFFIXES and child.is_file()]
    if len(files) <= _MOST_LISTS_A_FOLDER or files[0].suffix == ".parquet":
        yield from (file for file in files if file.stem.casefold() not in _PROSE)
    for child in children if depth else ():
        if child.is_dir():
            yield from _lists(child, depth - 1)
