"""Writing files whole, and naming things by their content."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from acmap.support.errors import UserError

TEMPORARY_SUFFIX = ".tmp"


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "acmap"


def anchored(path: str | os.PathLike[str], folder: Path = Path()) -> Path:
    """Absolute, from `folder`. A link keeps its own name, since nodes may resolve it differently."""
    return Path(os.path.abspath(folder / os.path.expanduser(path)))  # noqa: PTH100, PTH111 (these never raise)


def existing(path: str, folder: Path = Path()) -> Path | None:
    """The anchored path, if the text names something on the disk."""
    return found if path.strip() and os.path.exists(found := anchored(path, folder)) else None  # noqa: PTH110


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` on success, so that nobody reads half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{TEMPORARY_SUFFIX}")
    try:
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def writing_in(folder: Path, option: str) -> Iterator[None]:
    """`option` is how the user chooses another place."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror or error}. Choose another {option}.") from None


def usual_mode(folder: Path) -> int:
    """The mode that the umask gives a new file. safetensors creates its files for the owner alone."""
    probe = folder / f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
    probe.touch()
    mode = probe.stat().st_mode
    probe.unlink()
    return mode


def write_text(path: Path, text: str, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as temporary:
        temporary.write_bytes(text.encode())


def digest(*parts: Any) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def stamp(path: Path) -> str:
    """Changes whenever the file does. Unlike mtime, ctime cannot be set back by a copy or an unzip."""
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class Memo:
    """Facts that are slow to find, kept between commands. Losing them only costs time."""

    def __init__(self, *subject: str) -> None:
        self._path = cache_home() / "memo" / f"{digest(*subject)}.json"

    def read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def write(self, facts: dict[str, Any]) -> None:
        with suppress(OSError):
            write_text(self._path, json.dumps(facts), durable=False)


def remembered_digest(path: Path, algorithm: str = "sha256") -> str:
    """The digest of a large file, read again only after it changes."""
    memo, now = Memo(algorithm, str(path.resolve())), stamp(path)
    known = memo.read().get(now)
    if known is None:
        known = file_digest(path, algorithm)
        memo.write({now: known})
    return str(known)
