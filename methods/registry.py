"""Finding a method: built in, from a package's entry point, from a user's file, or a class that is at hand."""

import inspect
import logging
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from acmap.methods import edits
from acmap.methods.base import Method
from acmap.methods.catalogue import PLACES, split_file_source
from acmap.support.documents import Typed
from acmap.support.errors import UserError, describe
from acmap.support.files import digest
from acmap.support.live_code import class_digest, files_digest, is_patched
from acmap.support.names import pick, unknown
from acmap.support.terminal import say_once
from acmap.support.user_code import code_digest, is_own, load_file, read_imported

ENTRY_POINT_GROUP = "acmap.methods"
BUILT_IN: dict[str, type[Method]] = {
    name: getattr(import_module(f"acmap.methods.{place.partition(':')[0]}"), place.partition(":")[2])
    for name, place in PLACES.items()
}


@dataclass(frozen=True)
class Registered:
    name: str
    source: str  # finds the method again
    kind: type[Method]
    code: str = ""  # a digest of a user's code and of edits to acmap's, so that an edit renames its runs
    edited: tuple[str, ...] = ()  # the modules of acmap that it uses and that are not as released
    runs_again: bool = False  # No file shows what it does, so no earlier result can stand for it.

    @property
    def is_built_in(self) -> bool:
        return BUILT_IN.get(self.name) is self.kind

    @property
    def title(self) -> str:
        return vars(self.kind).get("title") or self.kind.__name__

    @property
    def is_at_hand_only(self) -> bool:
        """No other process can find it."""
        return self.source in _at_hand

    def caption(self, settings: Typed, marks: tuple[str, ...] = ()) -> str:
        traits = [*self.kind.traits(settings), *marks]
        if self.edited and self.is_built_in:
            traits.append("edited")
        return f"{self.title} ({', '.join(traits)})" if traits else self.title


_at_hand: dict[str, Registered] = {}


def source_of(method: str | type[Method]) -> str:
    """The text by which `find_method` gives this method."""
    if isinstance(method, str):
        return method
    if name := next((name for name, kind in BUILT_IN.items() if kind is method), None):
        return name
    kind = _checked(method, getattr(method, "__name__", repr(method)))
    files = files_digest(kind)
    source = f"{kind.__name__}@{digest(id(kind))}"
    _at_hand[source] = _registered(kind.__name__, source, kind, digest(class_digest(kind), files), runs_again=not files)
    return source


def _registered(name: str, source: str, kind: type[Method], code: str = "", *, runs_again: bool = False) -> Registered:
    if edits.source_digests() != edits.IMPORTED:
        say_once(logging.WARNING, "acmap's source was edited after it was imported. Restart Python to run the edit.")
    edited = edits.edits_besides(_other_methods(kind) if edits.EDITED and not code else ())
    return Registered(name, source, kind, digest(code, edited) if edited else code, tuple(edited), runs_again)


@cache
def _other_methods(kind: type[Method]) -> set[str]:
    """The modules of the built-in methods that this one does not import."""
    own = {kind.__module__: Path(inspect.getfile(kind))}
    used = read_imported(own, {}, lambda module, _: module.startswith("acmap.methods"))
    return {other.__module__ for other in BUILT_IN.values()} - used.keys()


def _built_in(name: str) -> Registered:
    kind = BUILT_IN[name]
    if not is_patched(kind):
        return _registered(name, name, kind)
    source = f"{name}@patched"
    _at_hand[source] = replace(
        _registered(name, source, kind, class_digest(kind), runs_again=True), edited=(kind.__module__,)
    )
    return _at_hand[source]


def find_method(text: str) -> Registered:
    if text in _at_hand:
        return _at_hand[text]
    if parts := split_file_source(text):
        return _from_file(Path(parts[0]), parts[1])
    try:
        name = pick("method", text, BUILT_IN)
    except UserError:
        return _from_entry_point(text)
    return _built_in(name)


def entry_points() -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def _from_entry_point(text: str) -> Registered:
    points = entry_points()
    try:
        name = pick("method", text, [*BUILT_IN, *points])
    except UserError as error:
        raise UserError(f"{error} For your own, write FILE.py:ClassName.") from None
    try:
        loaded = points[name].load()
    except (Exception, SystemExit) as error:
        raise UserError(f"The method {name!r} ({points[name].value}) does not load: {describe(error)}") from error
    kind = _checked(loaded, name)
    file, package = Path(inspect.getfile(kind)), kind.__module__.partition(".")[0]

    def belongs(module: str, path: str) -> bool:
        return is_own(module, path) or (module.partition(".")[0] == package != "acmap" and path.endswith(".py"))

    sources: dict[Path, bytes] = {}
    modules = read_imported({kind.__module__: file}, sources, belongs)
    return _registered(name, name, kind, code_digest(file, modules, sources))


def _from_file(path: Path, name: str) -> Registered:
    try:
        path = path.expanduser().resolve()
        file = load_file(path)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"Cannot read the method file {path} ({describe(error)}).") from None
    module = file.module
    classes = {n: v for n, v in vars(module).items() if inspect.isclass(v) and v.__module__ == module.__name__}
    if name not in classes:
        own = [n for n, kind in classes.items() if issubclass(kind, Method)]
        raise UserError(f"Write the method as {path.name}:ClassName. {unknown('class', name, own)}")
    return _registered(name, f"{path}:{name}", _checked(classes[name], name), file.digest)


def _checked(kind: Any, name: str) -> type[Method]:
    if not (inspect.isclass(kind) and issubclass(kind, Method)):
        raise UserError(f"{name} is not a subclass of acmap.Method.")
    if inspect.isabstract(kind):
        raise UserError(f"{name} must define {' and '.join(sorted(kind.__abstractmethods__))}.")
    if not (inspect.isclass(kind.Settings) and issubclass(kind.Settings, Typed)):
        raise UserError(f"{name}.Settings must be a subclass of acmap.Method.Settings, Schedule or Recipe.")
    return kind
