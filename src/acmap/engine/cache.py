"""Finished units of work, kept within a bound in memory and another on disk. The disk's part always gives way.

It is not diskcache, because SQLite's locks are unreliable on the network disks that a cluster's jobs share.
"""

import shutil
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from acmap.engine.cache_file import CacheFile
from acmap.engine.cache_file import Cost as Cost
from acmap.engine.cache_file import Unit as Unit
from acmap.engine.cache_folder import cached_files, is_out_of_room, making_room, trim, unit_path
from acmap.support.files import digest
from acmap.support.tensor_files import DamagedFileError
from acmap.support.terminal import log

MEMORY_BYTES = 2**30
_MOST_OF_THE_ROOM = 0.5  # the share of the disk's free space that the cache may take


class Cache:
    def __init__(self, folder: Path | None = None, disk_bytes: float = 0, memory_bytes: int = MEMORY_BYTES) -> None:
        self._folder = folder if disk_bytes else None
        self._disk_bytes, self._memory_limit = disk_bytes, memory_bytes
        self._units: OrderedDict[tuple[str, str], Unit] = OrderedDict()
        self._open_files = lru_cache(4096)(CacheFile)
        self._writes = True
        self._room = 0.0  # for writing before the folder is measured again
        self.salt = ""  # Files made under another are not read.
        self._machine = ""
        self.other_machines: set[str] = set()  # that made work which the present run has used
        self.bytes_in_memory = 0
        self.spent_passes = 0  # on what it could not answer

    def begin_run(self, machine: str, salt: str) -> None:
        """Work is charged at the time that it took, so each unit notes the machine that made it."""
        self._machine, self.salt, self.other_machines = machine, salt, set()

    def get(self, kind: str, key: str, file_name: str | None = None) -> Unit | None:
        """`file_name` names a file that the unit shares with others. With "", the unit stays in memory."""
        unit = self._find(kind, key, file_name)
        if unit and unit.machine != self._machine:
            self.other_machines.add(unit.machine)
        return unit

    def _find(self, kind: str, key: str, file_name: str | None) -> Unit | None:
        if unit := self._units.get((kind, key)):
            self._units.move_to_end((kind, key))
            return unit
        if not self._folder or file_name == "":
            return None
        try:
            unit = self._cache_file(self._folder, kind, file_name or key).read(key)
        except DamagedFileError as error:
            log.warning("%s; computing it again.", error)
        return self._hold(kind, key, unit) if unit else None

    def put(self, kind: str, key: str, unit: Unit, file_name: str | None = None) -> None:
        unit = self._hold(kind, key, unit._replace(machine=self._machine))
        if not (self._folder and self._writes) or file_name == "":
            return
        try:
            self._cache_file(self._folder, kind, file_name or key).add(key, unit)
            self._room -= unit.size + 200
            if self._room < 0:
                self._trim(self._folder)
        except OSError as error:
            log.warning("Going on without writing to the cache: %s", error)
            self._writes = False
            if is_out_of_room(error):
                with suppress(OSError):
                    trim(self._folder, sum(file.size for file in cached_files(self._folder)) / 2)

    def give_way_to(self, write: Callable[[], object]) -> None:
        """Write a checkpoint or a result, at the cache's cost if the disk is full."""
        if self._folder is None:
            write()
        elif making_room(self._folder, write):
            self._writes = False

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """Makes a second process wait for a unit in place of computing it too."""
        with ExitStack() as stack:
            if self._folder and self._writes:
                with suppress(OSError):  # A cache that cannot be written to is still read.
                    (self._folder / "locks").mkdir(parents=True, exist_ok=True)
                    stack.enter_context(FileLock(self._folder / "locks" / f"{key}.lock"))
            yield

    def _cache_file(self, folder: Path, kind: str, name: str) -> CacheFile:
        return self._open_files(unit_path(folder, kind, digest(self.salt, name)))

    def _trim(self, folder: Path) -> None:
        room = shutil.disk_usage(folder).free + sum(file.size for file in cached_files(folder))
        limit = min(self._disk_bytes, _MOST_OF_THE_ROOM * room)
        trim(folder, 0.9 * limit)
        self._room = 0.05 * limit

    def _hold(self, kind: str, key: str, unit: Unit) -> Unit:
        if (kind, key) not in self._units:
            self._units[kind, key] = unit
            self.bytes_in_memory += unit.size
        while self.bytes_in_memory > self._memory_limit:
            self.bytes_in_memory -= self._units.popitem(last=False)[1].size
        return unit
