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
        return [name for name, cell in _first_images(_open(file)).items() if not _is_path(cell)]
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the table {file} ({describe(error)}).") from None


def _first_images(table: Any) -> dict[str, Any]:
    columns = [field.name for field in table.schema_arrow if "binary" in str(field.type)]
    first = next(table.iter_batches(1, columns=columns, use_threads=False), None) if columns else None
    return first.to_pylist()[0] if first else dict.fromkeys(columns)


def _is_path(cell: Any) -> bool:
    """Hugging Face's image holds either bytes or a path."""
    return isinstance(cell, dict) and not cell.get("bytes") and bool(cell.get("path"))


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
    for name in (name for name, cell in _first_images(table).items() if _is_path(cell)):
        texts.append([name, *((cell or {}).get("path") or "" for cell in table.read([name]).column(0).to_pylist())])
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
