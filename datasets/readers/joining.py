"""Several label tables as one list of images."""

import re
from os.path import commonpath
from pathlib import Path

from acmap.datasets.readers.arrangement import Embedded, Entry, Source
from acmap.datasets.readers.label_tables import LabelTable
from acmap.datasets.readers.names import split_named
from acmap.support.errors import UserError

_SHARD_NUMBER = re.compile(r"[-_]?[0-9]+(-of-[0-9]+)?(-[0-9a-f]{8,})?$")


def joined(tables: dict[Path, LabelTable], *, whole_paths: bool = False) -> list[Entry]:
    """A class has its name in all of them, even if only one table shows it."""
    by_number = {number: name for table in tables.values() for number, name in table.names.items()}
    by_folder = _classes_of_folders([table for table in tables.values() if not table.label_columns], whole_paths)
    seen: dict[Source, tuple[Entry, Path]] = {}
    for file, table in tables.items():
        names = {} if table.names else by_number if table.label_columns else by_folder
        for mark, label, source in table.entries:
            (first_mark, first_label, _), first_file = seen.setdefault(
                source, ((mark, names.get(label, label), source), file)
            )
            first, now = (split_named(first_mark), first_label), (split_named(mark), names.get(label, label))
            if first != now:
                both = f"{first[0]} of {first[1]!r} in {first_file.name}, and {now[0]} of {now[1]!r} in {file.name}"
                raise UserError(f"{source} is listed as {both}. Mend that, or name tables with --set labels=FILE.")
    return [entry for entry, _ in seen.values()]


def folders_of_one_name(table: LabelTable) -> list[str]:
    """Such as church/indoor and library/indoor, where the table's labels are its images' folders."""
    by_name: dict[str, set[str]] = {}
    for _, folder, _ in [] if table.label_columns else table.entries:
        by_name.setdefault(folder.rpartition("/")[2], set()).add(folder)
    return next((sorted(folders) for folders in by_name.values() if len(folders) > 1), [])


def _classes_of_folders(tables: list[LabelTable], whole_paths: bool) -> dict[str, str]:
    """A folder's name is its class. Where names recur and folders lie at several depths, only its path can be."""
    for table in tables:
        depths = {folder.count("/") for _, folder, _ in table.entries}
        whole_paths |= len(depths) > 1 and bool(folders_of_one_name(table))
    folders = {folder for table in tables for _, folder, _ in table.entries}
    if not (whole_paths and folders):
        return {folder: folder.rpartition("/")[2] for folder in folders}
    above_all = commonpath([folder.rpartition("/")[0] for folder in folders])
    return {folder: folder.removeprefix(f"{above_all}/") for folder in folders}


def with_real_labels(tables: dict[Path, LabelTable]) -> dict[Path, LabelTable]:
    """Beside a table that has a column of labels, one that has none is unlabelled, whatever other columns it has."""
    return {file: table for file, table in tables.items() if not table.is_guess} or tables


def require_one_version(tables: dict[Path, LabelTable], folder: Path) -> None:
    """A repository may hold several versions of a dataset. One split's Parquet files differ only in their number."""
    versions: dict[str | None, str] = {}
    for file, table in tables.items():
        mark, _, source = table.entries[0]
        name, split = str(file.relative_to(folder).with_name(f"{_SHARD_NUMBER.sub('', file.stem)}*")), split_named(mark)
        if isinstance(source, Embedded) and (other := versions.setdefault(split, name)) != name:
            way_out = f"Choose with --set 'labels={Path(name).parent}/*', or with a list of the files' patterns."
            raise UserError(f"{other} and {name} are two versions of the {split} split. {way_out}")
