"""A cache file: units of work end to end, each a header and safetensors bytes, which any process may add to."""

import fcntl
import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import safetensors.torch
from torch import Tensor

from acmap.support.tensor_files import DamagedFileError, without_sharing

_HEADER = struct.Struct("<20sQI")  # the key, and the length and checksum of what follows
_COST = struct.Struct("<dqq160s")  # and the machine


class Cost(NamedTuple):
    seconds: float
    passes: int
    peak_bytes: int


class Unit(NamedTuple):
    tensors: dict[str, Tensor]
    cost: Cost
    machine: str = ""  # that made it

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


class CacheFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._places: dict[bytes, int] = {}
        self._end = 0  # of the whole units seen so far

    def read(self, key: str) -> Unit | None:
        try:
            with self._path.open("rb") as file:
                self._catch_up(file)
                if (place := self._places.get(key.encode())) is None:
                    return None
                file.seek(place)
                found, length, checksum = _HEADER.unpack(file.read(_HEADER.size))
                body = file.read(min(length, self._end))
        except OSError:
            return None
        if zlib.crc32(found + body) != checksum or found != key.encode():
            with suppress(OSError):
                self._path.unlink()
            raise DamagedFileError(f"{self._path} does not match its checksum")
        with suppress(OSError):
            os.utime(self._path)
        *cost, machine = _COST.unpack_from(body)
        return Unit(
            safetensors.torch.load(body[_COST.size :]), Cost(*cost), machine.rstrip(b"\0").decode(errors="ignore")
        )

    def add(self, key: str, unit: Unit) -> None:
        body = _COST.pack(*unit.cost, unit.machine.encode()) + safetensors.torch.save(without_sharing(unit.tensors))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._catch_up(file)
            file.truncate(self._end)  # A killed process may have left half a unit.
            file.write(_HEADER.pack(key.encode(), len(body), zlib.crc32(key.encode() + body)) + body)

    def _catch_up(self, file: IO[bytes]) -> None:
        size = file.seek(0, os.SEEK_END)
        if self._places:  # The file may have been evicted and begun again.
            last = next(reversed(self._places))
            file.seek(self._places[last])
            if size < self._end or file.read(len(last)) != last:
                self._places, self._end = {}, 0
        while self._end + _HEADER.size <= size:
            file.seek(self._end)
            key, length, _ = _HEADER.unpack(file.read(_HEADER.size))
            if self._end + _HEADER.size + length > size:
                break
            self._places.pop(key, None)
            self._places[key] = self._end
            self._end += _HEADER.size + length
