"""Naming a class by its content where no file shows it, as in a notebook."""

import inspect
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pydantic import BaseModel

from acmap.support.files import digest
from acmap.support.user_code import is_own


def class_digest(kind: type) -> str:
    """Covers its code, and the user's own functions, classes, modules and values that this code names."""
    return digest(_Reader().read(kind))


def _is_library(module_name: str | None) -> bool:
    name = module_name or ""
    file = getattr(sys.modules.get(name), "__file__", None)
    return name in sys.builtin_module_names or (name != "__main__" and file is not None and not is_own(name, file))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


class _Reader:
    def __init__(self) -> None:
        self._seen: dict[int, object] = {}

    def read(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float | complex | bytes | Path | range | slice | Enum):
            return repr(value)
        if isinstance(value, list | tuple | set | frozenset) and not value:
            return []
        if id(value) in self._seen:
            return "again"
        self._seen[id(value)] = value
        match value:
            case list() | tuple():
                return [self.read(item) for item in value]
            case set() | frozenset():
                return sorted(map(repr, value))
            case Mapping():
                return [[repr(key), self.read(item)] for key, item in value.items()]
            case CodeType():
                return [value.co_code.hex(), value.co_names, self.read(value.co_consts)]
            case ModuleType():
                return value.__name__ if _is_library(value.__name__) else self._module(value)
            case classmethod() | staticmethod():
                return self.read(value.__func__)
            case property():
                return self.read(value.fget)
            case partial():
                return self.read([value.func, value.args, value.keywords])
            case FunctionType():
                return self._function(value)
            case type():
                return self._class(value)
        return self._instance(value)

    def _module(self, module: ModuleType) -> Any:
        # What is loaded, which after an edit is not what its file holds.
        return self.read({name: value for name, value in vars(module).items() if not name.startswith("__")})

    def _function(self, function: FunctionType) -> Any:
        if _is_library(function.__module__):
            return function.__qualname__
        function = inspect.unwrap(function)
        names = dict.fromkeys(name for code in _codes(function.__code__) for name in code.co_names)
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                enclosed.append(cell.cell_contents)
        return self.read([function.__code__, function.__defaults__, function.__kwdefaults__, used, enclosed])

    def _class(self, kind: type) -> Any:
        if _is_library(kind.__module__):
            return kind.__qualname__
        internal = ("__", "_abc", *["model_"] * issubclass(kind, BaseModel))
        members = {name: value for name, value in vars(kind).items() if not name.startswith(internal)}
        special = {name: value for name, value in vars(kind).items() if isinstance(value, FunctionType)}
        fields = list(kind.model_fields) if issubclass(kind, BaseModel) else []  # Their values are in a run's name.
        return [kind.__name__, fields, self.read(kind.__bases__), self.read(members | special)]

    def _instance(self, value: Any) -> Any:
        if hasattr(value, "detach"):
            value = value.detach().cpu().float().numpy()
        if hasattr(value, "tobytes"):
            return [zlib.crc32(value.tobytes()), getattr(value, "shape", None)]
        if wrapped := getattr(value, "__wrapped__", None):
            return self.read(wrapped)
        if inspect.isroutine(value) or type(value).__name__ in ("dtype", "device", "ufunc", "Pattern"):
            owner = self.read(value.__self__) if inspect.ismethod(value) else None
            return [
                getattr(value, "__qualname__", None) or repr(value),
                self.read(getattr(value, "__func__", None)),
                owner,
            ]
        holds_values = hasattr(value, "state_dict") or type(value).__name__.endswith("Namespace")
        own = holds_values or isinstance(value, BaseModel) or not _is_library(type(value).__module__)
        return [self.read(type(value)), self.read(getattr(value, "__dict__", None)) if own else None]
