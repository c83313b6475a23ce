"""A user's Python file with the modules of their own that it imports: named by content, and kept to itself."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, ModuleType

from acmap.support.errors import UserError, describe
from acmap.support.files import digest
from acmap.support.process import STARTED

MODULE_PREFIX = "_acmap_user_"
_by_path: dict[Path, "UserFile"] = {}
_by_module: dict[str, "UserFile"] = {}


def is_own(name: str, file: str | None) -> bool:
    """Whether a module is the user's, and not a library."""
    if not (file and file.endswith(".py")) or name.partition(".")[0] in ("acmap", "__main__"):
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not (installed or Path(file).is_relative_to(sysconfig.get_path("stdlib")))


def read_imported(
    modules: dict[str, Path], sources: dict[Path, bytes], accept: Callable[[str, str], bool] = is_own
) -> dict[str, Path]:
    """`modules` and the accepted ones that they import, also inside functions. Their bytes are added to `sources`."""
    found, waiting = dict(modules), list(modules)
    while waiting:
        file = found[name := waiting.pop()]
        source = sources.setdefault(file, file.read_bytes())
        for imported in _imports(source, name if file.stem == "__init__" else name.rpartition(".")[0]):
            for spec in _specs(imported):
                if spec.name not in found and spec.origin and accept(spec.name, spec.origin):
                    found[spec.name] = Path(spec.origin)
                    waiting.append(spec.name)
    return found


def code_digest(main: Path, modules: dict[str, Path], sources: dict[Path, bytes]) -> str:
    own = hashlib.sha256(sources[main]).hexdigest()[:20]
    helpers = {name: hashlib.sha256(sources[file]).hexdigest() for name, file in modules.items() if file != main}
    return digest(own, helpers) if helpers else own


def _imports(source: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Importing it will say so.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                with suppress(ImportError):
                    parent = resolve_name("." * level + (module or ""), package)
                    yield from (f"{parent}.{each.name}" for each in names)
            case ast.Call(func=called, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(called).endswith(("import_module", "__import__")):
                    yield name


def _specs(name: str) -> Iterator[ModuleSpec]:
    """A module's and its packages', without importing any."""
    top, *rest = name.split(".")
    with suppress(ImportError, ValueError):
        spec = find_spec(top)
        while spec:
            yield spec
            if not (rest and spec.submodule_search_locations):
                return
            # By its last name alone, since a nested namespace package would look for its parent among the imported.
            full_name = f"{spec.name}.{rest[0]}"
            if spec := PathFinder.find_spec(rest.pop(0), _folders(spec)):
                spec.name = full_name


def _folders(spec: ModuleSpec) -> list[str]:
    places = spec.submodule_search_locations
    return list(getattr(places, "_path", places) or [])


class _Loader(SourceFileLoader):
    """Runs the very bytes that were hashed, never a stale .pyc."""

    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec")


class UserFile(MetaPathFinder):
    """Its neighbours are in `sys.modules` only while it is active, so that two files' `utils` never meet."""

    def __init__(self, path: Path) -> None:
        self._sources = {path: path.read_bytes()}
        self._first: list[str] = []  # what the file itself puts at the front of sys.path
        self._last = [str(path.parent)]  # so that its neighbours shadow no library
        self._private: dict[str, ModuleType] = {}
        self._files: dict[str, Path] = {}
        self._is_active, self.digest = False, ""
        self.module = ModuleType(MODULE_PREFIX + digest(str(path), len(_by_module))[:12])
        self.module.__file__ = str(path)
        name, self._names = self.module.__name__, {entry.name.removesuffix(".py") for entry in path.parent.iterdir()}
        sys.modules[name], _by_module[name] = self.module, self
        self._stale = _stale_modules(name, path)
        self._names |= self._stale
        with self.active():
            try:
                exec(compile(self._sources[path], str(path), "exec"), vars(self.module))
            except (Exception, SystemExit) as error:
                raise UserError(f"{path} does not import: {describe(error)}") from error
            modules = read_imported({name: path, **self._files}, self._sources)
        self.digest = code_digest(path, modules, self._sources)

    def is_current(self) -> bool:
        return all(file.is_file() and file.read_bytes() == source for file, source in self._sources.items())

    @contextmanager
    def active(self) -> Iterator[None]:
        if self._is_active:
            yield
            return
        path_before = self._path_before = list(sys.path)
        hidden = {name: sys.modules.pop(name) for name in self._rivals()}
        sys.modules.update(self._private)
        sys.path[:] = [*self._first, *path_before, *self._last]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        self._is_active = True
        try:
            yield
        finally:
            self._is_active = False
            sys.meta_path.remove(self)
            first = next((place for place, entry in enumerate(sys.path) if entry in path_before), 0)
            self._first, self._last = sys.path[:first], [e for e in sys.path[first:] if e not in path_before]
            self._last = list(dict.fromkeys([str(Path(str(self.module.__file__)).parent), *self._last]))
            sys.path[:] = path_before
            self._private = {name: sys.modules.pop(name) for name in self._private if name in sys.modules}
            sys.modules.update(hidden)

    def _rivals(self) -> list[str]:
        """Modules of the user's that the process has imported under the name of one of this file's neighbours."""
        names = {*self._names, *self._private} & sys.modules.keys()
        own = {name for name in names if is_own(name, getattr(sys.modules[name], "__file__", None))}
        return [name for name in sys.modules if name.partition(".")[0] in own] if own else []

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if path is None:
            if spec and spec.origin and not is_own(name, spec.origin):
                return None
            folders = [entry for entry in sys.path if entry not in self._path_before or entry in self._last]
            spec = spec if name in self._stale else PathFinder.find_spec(name, folders)
        elif name.partition(".")[0] not in self._private:
            return None
        if spec is None or (spec.origin and not is_own(name, spec.origin)):
            return None
        if spec.origin:
            file = self._files[name] = Path(spec.origin)
            spec.loader = _Loader(name, spec.origin, self._sources.setdefault(file, file.read_bytes()))
        self._private[name] = self.module  # a place-holder, until the file is no longer active
        return spec


def _stale_modules(name: str, path: Path) -> set[str]:
    """The user's modules on the process's own path, if any was edited since it began: what it imported may be old."""
    modules = read_imported({name: path}, {})
    is_edited = any(file != path and file.stat().st_mtime >= STARTED - 1 for file in modules.values())
    return {module.partition(".")[0] for module in modules if module != name} if is_edited else set()


def load_file(path: Path) -> UserFile:
    if path not in _by_path or not _by_path[path].is_current():
        _by_path[path] = UserFile(path)
    return _by_path[path]


def code_of(kind: type) -> AbstractContextManager[None]:
    """In this context the class finds its own modules."""
    file = _by_module.get(kind.__module__)
    return file.active() if file else nullcontext()
