"""What can be known of a class that is given as an object, as from a notebook."""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

from acmap.support.files import digest
from acmap.support.process import STARTED
from acmap.support.user_code import code_digest, read_imported


def class_digest(kind: type) -> str:
    """Tells one attempt at a class from the next in a table. It misses much, so no result is reused by it."""
    functions = list(_own_functions(kind))
    enclosed = [cell.cell_contents for function in functions for cell in function.__closure__ or ()]
    named = [function.__globals__.get(name) for function in functions for name in function.__code__.co_names]
    values = [each for each in (*vars(kind).values(), *enclosed, *named) if isinstance(each, str | int | float)]
    return digest(kind.__name__, values, [_outline(function.__code__) for function in functions])


def files_digest(kind: type) -> str:
    """Of its module's file and the user's modules that this imports. Empty unless they show what was loaded."""
    module = sys.modules.get(kind.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    if kind.__module__ == "__main__" or not file.is_file() or getattr(module, kind.__qualname__, None) is not kind:
        return ""
    sources: dict[Path, bytes] = {}
    modules = read_imported({kind.__module__: file}, sources)
    is_edited = any(each.stat().st_mtime >= STARTED - 1 for each in modules.values())
    return "" if is_edited else code_digest(file, modules, sources)


def is_patched(kind: type) -> bool:
    """Whether a class of acmap's has been given a function from elsewhere."""
    return any(_own_functions(kind))


def _own_functions(kind: type) -> Iterator[FunctionType]:
    for base in kind.__mro__:
        for member in vars(base).values():
            if inspect.isfunction(member) and not member.__globals__.get("__name__", "").startswith("acmap."):
                yield member


def _outline(code: CodeType) -> object:
    inner = [_outline(each) for each in code.co_consts if isinstance(each, CodeType)]
    constants = [repr(each) for each in code.co_consts if not isinstance(each, CodeType | frozenset)]
    return code.co_code.hex(), code.co_names, constants, inner
