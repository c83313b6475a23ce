"""Reading what people type (TOML, KEY=VALUE) and what acmap stores (versioned JSON) into typed objects."""

import codecs
import json
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    model_validator,
)

from acmap.released.fields import BackwardCompatible, added_fields
from acmap.support.errors import UserError, bullet_list
from acmap.support.files import write_text
from acmap.support.names import unknown

MAX_TOML_BYTES = 1_000_000
_PASTED_MARKS = {"\u00a0": "non-breaking spaces", "\u201d": "curly quotes", "```": "a Markdown fence"}
Document = TypeVar("Document", bound=BaseModel)


class NewerFormatError(UserError):
    pass


class Typed(BackwardCompatible):
    """Values that a user types: an unknown key is an error that names the nearest valid one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key, value in values.items():
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", str(key), cls.model_fields))
                if isinstance(value, bool) and cls.model_fields[key].annotation in (int, float):
                    raise ValueError(f"{key} takes a number, not {str(value).lower()}")
        return values


def validate(kind: type[Document], values: Any, where: str) -> Document:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        by_place: dict[str, str] = {}
        for problem in error.errors():
            message = problem["msg"].removeprefix("Value error, ")
            if isinstance(problem["input"], str | int | float):
                message += f" (got {problem['input']!r})"
            by_place[_place(problem["loc"], values, missing=problem["type"] == "missing")] = message
        problems = [f"{place}: {message}" if place else message for place, message in by_place.items()][:10]
        raise UserError(f"{where}: {problems[0] if len(problems) == 1 else bullet_list(problems)}") from None


def _place(location: tuple[int | str, ...], values: Any, *, missing: bool) -> str:
    """The keys that the user wrote. pydantic also puts in the names of its validators and of a union's members."""
    written = []
    for part in location[: -1 if missing else None]:
        if isinstance(values, Mapping) and part in values:
            written.append(str(part))
            values = values[part]
        elif isinstance(values, list | tuple) and isinstance(part, int) and part < len(values):
            written.append(str(part + 1))
            values = values[part]
    return ".".join([*written, *([str(location[-1])] if missing else [])])


def take(group: type[Document], values: Mapping[str, Any]) -> Document:
    """The group's own keys out of a flat mapping of settings."""
    return validate(group, {key: value for key, value in values.items() if key in group.model_fields}, "Bad setting")


def take_stored(group: type[Document], values: Mapping[str, Any]) -> Document:
    """`take`, for values that acmap stored."""
    return take(group, {**added_fields(group), **values})


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a file in any encoding and line ending that editors save."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TOML_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_TOML_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_TOML_BYTES:,} bytes for a TOML file.")
    try:
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        pasted = [name for mark, name in _PASTED_MARKS.items() if mark.encode() in raw]
        hint = f" It holds {' and '.join(pasted)}, as pasted text often does." if pasted else ""
        raise UserError(f"{path} is not valid TOML: {error}.{hint}") from None


def parse_assignments(assignments: Iterable[str], *, numbers: bool = True) -> dict[str, Any]:
    """`lr=0.1` and `head=whitened` as a mapping. A value is TOML, or else plain text; a date stays text."""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise UserError(f"Expected KEY=VALUE, such as epochs=5, but got {assignment!r}.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            value = text
        parsed = isinstance(value, str | bool | list | dict) or (numbers and isinstance(value, int | float))
        values[key.replace("-", "_")] = value if parsed else text
    return values


def write_stored(path: Path, document: BaseModel, *, durable: bool = True) -> None:
    write_text(path, document.model_dump_json() + "\n", durable=durable)


def read_stored(kind: type[Document], path: Path) -> Document:
    """Read JSON whose `version` field says which format it has."""
    try:
        values = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise UserError(f"{path} is damaged: it is not valid JSON.") from None
    found = values.get("version") if isinstance(values, dict) else None
    known = kind.model_fields["version"].default
    if not isinstance(found, int):
        raise UserError(f"{path} is damaged or is not acmap's: it has no format version.")
    if found > known:
        raise NewerFormatError(f"{path} has the newer format {found}; this acmap reads up to {known}. Upgrade acmap.")
    return validate(kind, values, f"{path} is damaged")
