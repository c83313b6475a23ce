"""A dataset from the tables that the user names, or from those that plainly cover a folder's images."""

import unicodedata
from pathlib import Path

from acmap.datasets.images import ReadAs
from acmap.datasets.readers import names
from acmap.datasets.readers.arrangement import Entry, Layout, Source
from acmap.datasets.readers.columns import alike
from acmap.datasets.readers.image_index import ImageIndex
from acmap.datasets.readers.joining import folders_of_one_name, joined, require_one_version, with_real_labels
from acmap.datasets.readers.label_tables import FOLDERS, LabelTable, NoLabelsError, read_label_table
from acmap.datasets.readers.reading import Reading, as_flags
from acmap.support.errors import UserError
from acmap.support.names import composed, some_of, squash

Tables = dict[Path, LabelTable]
_PLAINLY = 0.9  # the share of rows that must find their image, and of images that must have a row
_MADE_UP = {"submission", "sample", "prediction", "predictions", "preds", "results"}  # tables of a model's labels
_OF_A_SPLIT_LIST = {"label", "labels", "split", "splits", "annotation", "annotations", "annos", "metadata"}
_OF_A_SPLIT_LIST |= {"imagelabels", "list", "set", "gt", "ground", "truth", "map", "solution", "images"}


def from_named_tables(folder: Path, reading: Reading, others: Layout | None) -> Layout:
    """`others` gives the domains, and the training images if the tables list none."""
    index, tables, refusals = ImageIndex(folder), {}, []
    for file in (file for name in reading.labels or [] for file in _named_files(folder, name)):
        try:
            tables[file] = read_label_table(file, index, reading)
        except NoLabelsError as error:
            refusals.append(str(error))
    refusals += [f"{file.name} has no column of labels." for file in tables.keys() - with_real_labels(tables).keys()]
    if refusals:
        raise UserError("\n".join(refusals))
    return _layout(index, tables, reading, others)


def from_plain_tables(
    folder: Path, files: list[Path], reading: Reading, by_folders: Layout | None, problems: list[str]
) -> Layout | None:
    """Beside sound class folders, tables can only add a split. Why a table does not serve is added to `problems`."""
    index = ImageIndex(folder)
    tables = {file: table for file in files if (table := _plain_table(file, index, reading, problems))}
    with_split = {file: table for file, table in tables.items() if table.has_split}
    tables = with_real_labels(with_split if with_split or by_folders else tables)
    try:
        require_one_version(tables, folder)
        listed = joined(tables)
    except UserError as error:
        problems.append(str(error))
        return None
    if not listed or (by_folders and not _agrees(tables, listed, by_folders)):
        return None
    layout = _layout(index, tables, reading, None if _has_training_images(listed) else by_folders)
    if not _covers(layout, index, by_folders):
        problems.append("Name the table with --set labels=FILE, since it does not plainly cover the images.")
        return None
    return None if by_folders and layout.test is None else layout


def _plain_table(file: Path, index: ImageIndex, reading: Reading, problems: list[str]) -> LabelTable | None:
    if _MADE_UP & set(names.words(file.stem)):
        return None
    try:
        table = read_label_table(file, index, reading)
    except UserError as error:
        problems.append(str(error))
        return None
    if (found := len(_found(table.entries, index))) < _PLAINLY * len(table.entries):
        problems.append(f"Only {found} of the {len(table.entries)} images in {file.name} are there.")
        return None
    return table if table.entries else None


def _has_training_images(listed: list[Entry]) -> bool:
    return any(names.split_named(mark) == "train" for mark, _, _ in listed)


def _agrees(tables: Tables, listed: list[Entry], by_folders: Layout) -> bool:
    """Whether the tables sort the images as some folders do."""
    class_of = {source: label for _, label, source in by_folders.entries}
    in_both = [(label, each) for _, label, each in listed if isinstance(each, Path) and each in class_of]
    labels, classes = [composed(label) for label, _ in in_both], [class_of[each] for _, each in in_both]
    if _has_training_images(listed):
        return alike(labels, classes) or alike(labels, [each.parent.name for _, each in in_both])
    named = {composed(label) for _, label, _ in listed}
    is_a_split = all(set(names.besides_split(file.stem)) <= _OF_A_SPLIT_LIST for file in tables)
    return is_a_split and labels == classes and len(named) > 1 and named <= by_folders.train.keys()


def _covers(layout: Layout, index: ImageIndex, by_folders: Layout | None) -> bool:
    listed = layout.entries
    if by_folders:
        meant = {source for _, _, source in by_folders.entries}
    else:
        places = {source.parent for _, _, source in listed if isinstance(source, Path)}
        meant = {file for file in index.files if file.parent in places}
    labels_repeat = len({label for _, label, _ in listed}) < len(listed)
    return labels_repeat and len(meant & _found(listed, index)) >= _PLAINLY * len(meant)


def _named_files(folder: Path, name: str) -> list[Path]:
    """Inside the dataset, at any depth and with wildcards; or anywhere else."""
    if (path := folder / Path(name).expanduser()).is_file():
        return [path]
    if Path(name).expanduser().is_absolute():
        found = sorted(path.parent.glob(path.name))
    else:
        found = sorted(folder.glob(name)) or sorted(folder.rglob(name))
    if not (found := [file for file in found if file.is_file()]):
        raise UserError(f"There is no table {name!r} in {folder}.")
    return found


def _found(listed: list[Entry], index: ImageIndex) -> set[Source]:
    files = set(index.files)
    return {source for _, _, source in listed if not isinstance(source, Path) or source in files}


def _layout(index: ImageIndex, tables: Tables, reading: Reading, others: Layout | None) -> Layout:
    listed = joined(tables, whole_paths=reading.label_column == FOLDERS)
    if others and not _has_training_images(listed):
        in_tables = {source for _, _, source in listed}
        listed += [entry for entry in others.entries if entry[2] not in in_tables]
    layout = Layout.of(index.root, listed, [])
    layout.domain_of = dict(others.domain_of) if others else {}
    for table in tables.values():
        layout.domain_of |= table.domain_of
    layout.tables = list(tables)
    _describe(layout, tables, reading, others)
    if unlabelled := sum(table.unlabelled for table in tables.values()):
        layout.notes.append(f"{unlabelled} row(s) have no label, and are not used.")
    if unlisted := sorted(set(index.files) - {source for _, _, source in listed}):
        layout.notes.append(f"{len(unlisted)} image(s) have no label and are not used: {layout.show(unlisted[0])}, ….")
    spellings: dict[str, str] = {}
    for name in layout.train:
        if (other := spellings.setdefault(squash(unicodedata.normalize("NFKC", name)) or name, name)) != name:
            layout.notes.append(f"The labels {other!r} and {name!r} look alike, but are taken as two classes.")
    return layout


def _describe(layout: Layout, tables: Tables, reading: Reading, others: Layout | None) -> None:
    """Say which columns were used and which were not, and find the settings that ask for just this."""
    labels, splits, unused = (
        list(dict.fromkeys(name for table in tables.values() for name in getattr(table, kind)))
        for kind in ("label_columns", "split_columns", "other_columns")
    )
    if reading.split_column not in (None, "none") and not splits:
        raise UserError(f"No table has a column {reading.split_column!r} for the split.")
    files = [layout.show(file) for file in tables]
    given = reading.model_dump(include={"label_column", "split_column", "test_values", "val_values", "domain_column"})
    pin = {"labels": files, **(others.read_as.settings if others else {})}
    if len(labels) == 1 and all(table.label_columns and not table.names for table in tables.values()):
        pin["label_column"] = labels[0]
    if len(splits) == 1:
        pin["split_column"] = splits[0]
    classes_from = f"the column(s) {some_of(labels)}" if labels else "the images' folders"
    split_from = f"the column(s) {some_of(splits)}" if splits else "the names of the tables or folders"
    layout.read_as = ReadAs(f"{classes_from} in {some_of(files)}", split_from, pin | given)
    layout.notes.append(f"The labels are from {layout.read_as.classes}.")
    if unused and not (reading.label_column and reading.split_column):
        ways = "label_column=NAME takes the labels from one, and split_column=NAME with test_values=VALUE the split"
        layout.notes.append(f"Not used: the column(s) {some_of(unused)}. {ways}.")
    merged = next(filter(None, map(folders_of_one_name, tables.values())), [])
    if merged and not any("/" in name for name in layout.train):
        way_out = f"To keep them apart, pass {as_flags({'label_column': FOLDERS})}."
        layout.notes.append(f"Folders of one name are taken as one class, such as {some_of(merged, 2)}. {way_out}")
