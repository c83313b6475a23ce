"""The cache's files on disk: measuring, trimming and clearing them. Needs no torch."""

import errno
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acmap.support.terminal import log

# In the order of eviction: cheapest to recompute first.
KINDS = ("features", "means", "adapters")
_UNIT_FILE = re.compile(r"\.?[0-9a-f]{20}\.(units|safetensors)(\.[0-9a-f]{8}\.tmp)?")


class CachedFile(NamedTuple):
    kind: str
    last_used: float
    size: int
    path: Path


def unit_path(folder: Path, kind: str, key: str) -> Path:
    return folder / kind / key[:2] / f"{key}.units"


def cached_files(folder: Path) -> list[CachedFile]:
    """Only files named as the cache names them, in the order of eviction."""
    files = []
    for kind in KINDS:
        for path in folder.glob(f"{kind}/??/*"):
            if _UNIT_FILE.fullmatch(path.name):
                with suppress(OSError):  # Another process may have removed it.
                    status = path.stat()
                    files.append(CachedFile(kind, status.st_mtime, status.st_size, path))
    return sorted(files, key=lambda file: (KINDS.index(file.kind), file.last_used))


def trim(folder: Path, limit: float) -> None:
    """Remove files until at most `limit` bytes remain."""
    files = cached_files(folder)
    total = sum(file.size for file in files)
    for file in files:
        if total <= limit and limit > 0:
            break
        file.path.unlink(missing_ok=True)
        total -= file.size


def is_out_of_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT) or bool(re.search("No space left|quota exceeded", str(error)))


def making_room(folder: Path, write: Callable[[], object]) -> bool:
    """Write what matters more than the cache, emptying the cache if the disk is full. Says whether it had to."""
    try:
        write()
    except OSError as error:
        if not (is_out_of_room(error) and cached_files(folder)):
            raise
        log.warning("The disk is full, so the cache in %s is cleared.", folder)
        trim(folder, 0)
        write()
        return True
    return False
