"""A table: one frame of figures, and the view of it that people read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

Record = Mapping[str, Any]
AVERAGE, FINAL = "Ā", "A_T"  # Headings that LaTeX and HTML set as mathematics.
KEEPS_IMAGES = "‡ Not exemplar-free: it keeps the images of earlier tasks, so it is never in bold."


class Entry(NamedTuple):
    text: str
    bold: bool = False


class Heading(NamedTuple):
    name: str
    group: str = ""  # spans neighbouring columns
    numeric: bool = True


class Shown(NamedTuple):
    """One column of the view."""

    heading: Heading
    cell: Callable[[Record], Entry | str]


def text(name: str, key: str) -> Shown:
    return Shown(Heading(name, numeric=False), lambda record: "–" if record[key] is None else str(record[key]))


def marked(row: str, keeps_images: bool) -> str:
    return f"{row} ‡" if keeps_images else row


METHOD = Shown(Heading("Method", numeric=False), lambda record: marked(record["method"], record["keeps_images"]))
WHERE = [text("Dataset", "dataset"), METHOD]
LEADING = [shown.heading for shown in WHERE]


def frame_of(records: Sequence[Record]) -> pd.DataFrame:
    """Values stay as they are given, and a missing one is None. Columns that start with _ are only for the view."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    return pd.DataFrame([[record.get(key) for key in keys] for record in records], columns=keys, dtype=object)


def records_of(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [dict(zip(frame.columns, row, strict=True)) for row in frame.itertuples(index=False, name=None)]


@dataclass
class Table:
    name: str  # of its files
    title: str
    notes: list[str]
    headings: list[Heading]
    rows: list[list[Entry]] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)  # the same figures as numbers, for CSV
    settings: Sequence[str] = ()  # the records' keys that hold a setting, which is never rounded

    @classmethod
    def of(
        cls,
        name: str,
        title: str,
        notes: list[str],
        frame: pd.DataFrame,
        view: Sequence[Shown],
        lines: Sequence[Record] | None = None,
    ) -> "Table":
        """The view has a line for each of the frame's rows, unless `lines` regroups them."""
        keeps_images = "keeps_images" in frame and frame["keeps_images"].any()
        table = cls(
            name,
            title,
            [note for note in (*notes, KEEPS_IMAGES * bool(keeps_images)) if note],
            [shown.heading for shown in view],
        )
        table.records = records_of(frame[[key for key in frame.columns if not key.startswith("_")]])
        for line in records_of(frame) if lines is None else lines:
            table.add(*(shown.cell(line) for shown in view))
        return table

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper line of headings with their spans, or nothing."""
        spans = [(group, len(list(members))) for group, members in groupby(h.group for h in self.headings)]
        return spans if any(group for group, _ in spans) else []

    def add(self, *entries: Entry | str) -> None:
        self.rows.append([Entry(entry) if isinstance(entry, str) else entry for entry in entries])
