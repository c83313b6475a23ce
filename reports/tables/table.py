"""A table: one frame of figures, and the view of it that people read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from acmap.reports.naming import marked as marked
from acmap.reports.pivot import Column
from acmap.reports.summary import Summary
from acmap.reports.tables.notes import seed_count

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


def mean_and_deviation(name: str, key: str) -> Shown:
    return Shown(Heading(name), lambda record: str(Summary.from_record(key, record)))


def _method_name(line: Record) -> str:
    return line.get("_name") or marked(line["method"], line["keeps_images"])


METHOD = Shown(Heading("Method", numeric=False), _method_name)
SEEDS = Shown(Heading("Seeds"), lambda record: record["_seeds"])
WHERE = [text("Dataset", "dataset"), METHOD]
LEADING = [shown.heading for shown in WHERE]


def cell_record(column: Column, row: str, **figures: Any) -> dict[str, Any]:
    """What `WHERE` and `SEEDS` show, and these figures."""
    cell = column.cells[row]
    for_view = {"_name": column.name_of(row, cell.run), "_seeds": seed_count(cell)}
    where = {"dataset": column.title, "method": row}
    return {**where, **for_view, **figures, "keeps_images": cell.run.method.keeps_images}


def frame_of(records: Sequence[Record]) -> pd.DataFrame:
    """Values stay as they are given, and a missing one is None. Columns that start with _ are only for the view."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    return pd.DataFrame([[record.get(key) for key in keys] for record in records], columns=keys, dtype=object)


def records_of(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [dict(zip(frame.columns, row, strict=True)) for row in frame.itertuples(index=False, name=None)]


def lines_by_method(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """For a view with a line for each method: its first record, and under "cells" its record on each dataset."""
    lines: dict[str, dict[str, Any]] = {}
    for record in records_of(frame):
        lines.setdefault(record["method"], {**record, "cells": {}})["cells"][record["dataset"]] = record
    return list(lines.values())


@dataclass
class Table:
    name: str  # of its files
    title: str
    notes: list[str]
    headings: list[Heading]
    rows: list[list[Entry]] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)  # the same figures as numbers, for CSV
    settings: Sequence[str] = ()  # the records' keys that hold a setting, which is never rounded
    families: Sequence[str] = ()  # each row's, where they stand under headings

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
        if "keeps_images" in frame and frame["keeps_images"].any():
            notes = [*notes, KEEPS_IMAGES]
        table = cls(name, title, list(filter(None, notes)), [shown.heading for shown in view])
        table.records = records_of(frame[[key for key in frame.columns if not key.startswith("_")]])
        for line in records_of(frame) if lines is None else lines:
            table.add(*(shown.cell(line) for shown in view))
        return table

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper line of headings with their spans, or nothing."""
        spans = [(group, len(list(members))) for group, members in groupby(h.group for h in self.headings)]
        return spans if any(group for group, _ in spans) else []

    @property
    def rows_by_family(self) -> list[tuple[str, list[list[Entry]]]]:
        """Without families, all rows are under the heading ""."""
        named = zip(self.families or [""] * len(self.rows), self.rows, strict=True)
        return [(name, [row for _, row in members]) for name, members in groupby(named, lambda each: each[0])]

    def add(self, *entries: Entry | str) -> None:
        self.rows.append([Entry(entry) if isinstance(entry, str) else entry for entry in entries])
