"""From a table's file to rows of text. Where a file can be parsed in several ways, each is offered."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acmap.datasets.readers import parquet
from acmap.support.errors import UserError, describe

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list", ".jsonl", ".ndjson", ".parquet")
Rows = list[list[str]]
_PATH_AND_LABEL = re.compile(r"(.+?\.[a-zA-Z]\w{1,3})\s+(.+)|(\S+)\s+(.+)")


def parsings(file: Path) -> Iterator[Rows]:
    """A header, if there is one, is a row like the others."""
    try:
        if file.suffix.casefold() == ".parquet":
            yield parquet.text_rows(file)
            return
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix.casefold() in (".jsonl", ".ndjson"):
            yield _json_rows(text)
            return
        for delimiter in ",;\t|":
            if delimiter in text:
                yield _tidy(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
        yield _list_rows(text)
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(f"Cannot read the table {file} ({describe(error)}).") from None


def _tidy(rows: Any) -> Rows:
    return [cells for row in rows if any(cells := [cell.strip() for cell in row])]


def _json_rows(text: str) -> Rows:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records += [dict(json.loads(line))] if line.strip() else []
        except (ValueError, TypeError):
            raise ValueError(f"line {number} is not a JSON object") from None
    keys = list(dict.fromkeys(key for record in records for key in record))
    return _tidy([keys, *(["" if (value := r.get(key)) is None else str(value) for key in keys] for r in records)])


def _list_rows(text: str) -> Rows:
    """`path label`, where either may hold spaces. Numbers after the label are further columns."""
    rows = []
    for line in map(str.strip, text.split("\n")):
        match = _PATH_AND_LABEL.fullmatch(line)
        rows.append([part for part in match.groups() if part] if match else [line])
    rests = [row[1].split() for row in rows if len(row) > 1]
    same_length = len(set(map(len, rests))) == 1
    if same_length and all(word.lstrip("-").isdecimal() for rest in rests for word in rest[1:]):
        rows = [[row[0], *" ".join(row[1:]).split()] for row in rows]
    return _tidy(rows)
