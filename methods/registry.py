"""Finding a method: built in, from a package's entry point, or from a user's file."""

import hashlib
import inspect
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from acmap.methods.acmap import ACMap
from acmap.methods.aper import APER
from acmap.methods.bank import ACMapBank
from acmap.methods.base import Method
from acmap.methods.catalogue import split_file_source
from acmap.methods.ease import EASE
from acmap.methods.ranpac import RanPAC
from acmap.methods.simplecil import SimpleCIL
from acmap.support.documents import Typed
from acmap.support.errors import UserError, describe
from acmap.support.files import file_digest
from acmap.support.names import pick, unknown
from acmap.support.terminal import log

ENTRY_POINT_GROUP = "acmap.methods"
BUILT_IN: dict[str, type[Method]] = {
    "simplecil": SimpleCIL,
    "aper": APER,
    "ease": EASE,
    "acmap": ACMap,
    "acmap-bank": ACMapBank,
    "ranpac": RanPAC,
}


@dataclass(frozen=True)
class Registered:
    name: str
    source: str  # finds the method again in another process
    kind: type[Method]
    code: str = ""  # a digest of a user's file, so that editing it renames its runs

    @property
    def title(self) -> str:
        return vars(self.kind).get("title") or self.kind.__name__

    def caption(self, settings: Typed) -> str:
        traits = self.kind.traits(settings)
        return f"{self.title} ({', '.join(traits)})" if traits else self.title


def find_method(text: str) -> Registered:
    if parts := split_file_source(text):
        return _from_file(Path(parts[0]), parts[1])
    try:
        name = pick("method", text, BUILT_IN)
    except UserError:
        return _from_entry_point(text)
    return Registered(name, name, BUILT_IN[name])


def check_keys(
    values: Mapping[str, Any], methods: Iterable[Registered], groups: Iterable[type[Typed]], *, quiet: bool = False
) -> None:
    """Refuse a key that nothing has. One that only other methods have is harmless, and is pointed out."""
    every_group: list[type[Typed]] = [*groups, *(method.kind.Settings for method in methods)]
    used = {key for group in every_group for key in group.model_fields}
    valid = used | {key for kind in BUILT_IN.values() for key in kind.Settings.model_fields}
    for key in values:
        if key not in valid:
            raise UserError(unknown("setting", key, valid))
    if not quiet and (unused := [key for key in values if key not in used]):
        log.warning("No chosen method has the setting(s) %s, so they change nothing.", ", ".join(unused))


def _from_entry_point(text: str) -> Registered:
    points = {point.name: point for point in metadata.entry_points(group=ENTRY_POINT_GROUP)}
    try:
        name = pick("method", text, [*BUILT_IN, *points])
    except UserError as error:
        raise UserError(f"{error} For your own, write FILE.py:ClassName.") from None
    try:
        kind = points[name].load()
    except Exception as error:
        raise UserError(f"The method {name!r} ({points[name].value}) does not load: {describe(error)}") from None
    return Registered(name, name, _checked(kind, name), file_digest(Path(inspect.getfile(kind)))[:20])


def _from_file(path: Path, name: str) -> Registered:
    try:
        path = path.expanduser().resolve()
        code = path.read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"Cannot read the method file {path} ({describe(error)}).") from None
    module = _execute(path, code)
    classes = {n: v for n, v in vars(module).items() if inspect.isclass(v) and v.__module__ == module.__name__}
    if name not in classes:
        own = [n for n, kind in classes.items() if issubclass(kind, Method)]
        raise UserError(f"Write the method as {path.name}:ClassName. {unknown('class', name, own)}")
    return Registered(name, f"{path}:{name}", _checked(classes[name], name), hashlib.sha256(code).hexdigest()[:20])


@cache
def _execute(path: Path, code: bytes) -> ModuleType:
    """Run the very bytes that were hashed, never a stale .pyc."""
    module = ModuleType(f"_acmap_user_{hashlib.sha256(code).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))  # Last, so that the file's neighbours can be imported but shadow nothing.
    try:
        exec(compile(code, str(path), "exec"), vars(module))
    except Exception as error:
        raise UserError(f"{path} does not import: {describe(error)}") from None
    return module


def _checked(kind: Any, name: str) -> type[Method]:
    if not (inspect.isclass(kind) and issubclass(kind, Method)):
        raise UserError(f"{name} is not a subclass of acmap.Method.")
    if inspect.isabstract(kind):
        raise UserError(f"{name} must define {' and '.join(sorted(kind.__abstractmethods__))}.")
    if not (inspect.isclass(kind.Settings) and issubclass(kind.Settings, Typed)):
        raise UserError(f"{name}.Settings must be a subclass of acmap.Method.Settings or acmap.Recipe.")
    return kind
