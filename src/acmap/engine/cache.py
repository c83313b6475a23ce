"""Finished units of work, kept within a bound in memory and another on disk."""

import os
from collections import OrderedDict
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from torch import Tensor

from acmap.engine.cache_folder import trim, unit_path
from acmap.support.tensor_files import DamagedFileError, read_tensors, write_tensors
from acmap.support.terminal import log

MEMORY_BYTES = 2**30


class Cost(NamedTuple):
    seconds: float
    passes: int
    peak_bytes: int


class Unit(NamedTuple):
    tensors: dict[str, Tensor]
    cost: Cost

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


class Cache:
    def __init__(self, folder: Path | None = None, disk_bytes: float = 0, memory_bytes: int = MEMORY_BYTES) -> None:
        self._folder = folder if disk_bytes else None
        self._disk_limit, self._memory_limit = disk_bytes, memory_bytes
        self._units: OrderedDict[str, Unit] = OrderedDict()
        self.bytes_in_memory = 0
        self.spent_passes = 0  # on what it could not answer
        # Starting "full" makes the first write measure the folder.
        self._written_since_trim = disk_bytes

    def get(self, kind: str, key: str) -> Unit | None:
        if key in self._units:
            self._units.move_to_end(key)
            return self._units[key]
        if not self._folder or not (path := unit_path(self._folder, kind, key)).exists():
            return None
        try:
            tensors, cost = read_tensors(path)
        except DamagedFileError as error:
            log.warning("%s; computing it again.", error)
            return None
        with suppress(OSError):
            os.utime(path)
        return self._hold(key, Unit(tensors, Cost(*cost)))

    def put(self, kind: str, key: str, unit: Unit) -> None:
        self._hold(key, unit)
        if not self._folder:
            return
        try:
            write_tensors(unit_path(self._folder, kind, key), unit.tensors, unit.cost)
            self._written_since_trim += unit.size
            if self._written_since_trim >= 0.05 * self._disk_limit:
                trim(self._folder, 0.9 * self._disk_limit)
                self._written_since_trim = 0
        except OSError as error:
            log.warning("Going on without caching: %s", error)

    def lock(self, key: str) -> AbstractContextManager[object]:
        """Makes a second process wait for a unit in place of computing it too."""
        if not self._folder:
            return nullcontext()
        (self._folder / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self._folder / "locks" / f"{key}.lock")

    def _hold(self, key: str, unit: Unit) -> Unit:
        if key not in self._units:
            self._units[key] = unit
            self.bytes_in_memory += unit.size
        while self.bytes_in_memory > self._memory_limit:
            self.bytes_in_memory -= self._units.popitem(last=False)[1].size
        return unit
