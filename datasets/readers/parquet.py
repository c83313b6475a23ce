"""Parquet tables, whose images may lie inside them. Those are streamed once into a file for random reads."""

import hashlib
import json
from pathlib import Path
from typing import Any

from acmap.datasets.images import EmbeddedSample
from acmap.support.errors import UserError, describe
from acmap.support.files import Memo, cache_home, digest, remembered_digest, replacing, stamp

_ROWS_AT_ONCE = 32


def _open(file: Path) -> Any:
    from pyarrow import parquet

    return parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def image_columns(file: Path) -> list[str]:
    try:
        fields = _open(file).schema_arrow
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the table {file} ({describe(error)}).") from None
    return [field.name for field in fields if "binary" in str(field.type)]


def text_rows(file: Path) -> list[list[str]]:
    """The header and the plain columns. Hugging Face's numbered labels get their names, and its -1 is no label."""
    table = _open(file)
    fields = [field for field in table.schema_arrow if "binary" not in str(field.type)]
    if lists := [field.name for field in fields if field.type.num_fields and "label" in field.name.casefold()]:
        raise UserError(f"{file.name} has a list of labels for each image, in {lists[0]}. Give it one.")
    columns = [field.name for field in fields if not field.type.num_fields]
    described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    about = {
        name: each for name, each in described.get("info", {}).get("features", {}).items() if isinstance(each, dict)
    }
    texts = []
    for name, values in table.read(columns).to_pydict().items():
        named = dict(enumerate(about.get(name, {}).get("names", [])))
        texts.append([name, *("" if value in (None, -1) else str(named.get(value, value)).strip() for value in values)])
    return [list(row) for row in zip(*texts, strict=True)]


def embedded_samples(file: Path, column: str) -> list[EmbeddedSample]:
    """One for each row."""
    name = digest(remembered_digest(file), column)
    path, memo = cache_home() / "packed" / f"{name}.images", Memo("parquet", name)
    index = memo.read()
    if not (index and path.is_file() and index["stamp"] == stamp(path)):
        rows = []
        try:
            with replacing(path) as temporary, temporary.open("wb") as out:
                for batch in _open(file).iter_batches(_ROWS_AT_ONCE, columns=[column], use_threads=False):
                    for cell in batch.column(0).to_pylist():
                        content = (cell.get("bytes") if isinstance(cell, dict) else cell) or b""
                        rows.append([hashlib.sha256(content).hexdigest()[:20], out.tell(), out.write(content)])
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"Cannot copy the images of {file} to {path.parent} ({describe(error)}).") from None
        memo.write(index := {"stamp": stamp(path), "rows": rows})
    return [EmbeddedSample(str(path), *row) for row in index["rows"]]
