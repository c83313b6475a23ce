"""Several label tables as one list of images."""

import re
from pathlib import Path

from acmap.datasets.readers.arrangement import Embedded, Entry, Source
from acmap.datasets.readers.label_tables import LabelTable
from acmap.support.errors import UserError

_SHARD_NUMBER = re.compile(r"[-_]?[0-9]+(-of-[0-9]+)?(-[0-9a-f]{8,})?$")


def joined(tables: dict[Path, LabelTable]) -> list[Entry]:
    """A class has its name in all of them, even if only one table shows it."""
    names = {number: name for table in tables.values() for number, name in table.names.items()}
    seen: dict[Source, tuple[Entry, Path]] = {}
    for file, table in tables.items():
        for split, label, source in table.entries:
            entry = split, label if table.names else names.get(label, label), source
            first, its_file = seen.setdefault(source, (entry, file))
            if first != entry:
                both = f"{first[0]} of {first[1]!r} in {its_file.name}, and {split} of {entry[1]!r} in {file.name}"
                raise UserError(f"{source} is listed as {both}. Mend that, or name tables with --set labels=FILE.")
    return [entry for entry, _ in seen.values()]


def with_real_labels(tables: dict[Path, LabelTable]) -> dict[Path, LabelTable]:
    """Beside a table that has a column of labels, one that has none is unlabelled, whatever other columns it has."""
    return {file: table for file, table in tables.items() if not table.is_guess} or tables


def require_one_version(tables: dict[Path, LabelTable], folder: Path) -> None:
    """A repository may hold several versions of a dataset. One split's Parquet files differ only in their number."""
    versions: dict[str, str] = {}
    for file, table in tables.items():
        split, _, source = table.entries[0]
        name = str(file.relative_to(folder).with_name(f"{_SHARD_NUMBER.sub('', file.stem)}*"))
        if isinstance(source, Embedded) and (other := versions.setdefault(split, name)) != name:
            way_out = f"Choose with --set 'labels={Path(name).parent}/*', or with a list of the files' patterns."
            raise UserError(f"{other} and {name} are two versions of the {split} split. {way_out}")
