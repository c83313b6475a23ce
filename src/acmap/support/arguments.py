"""Refusing an argument of the wrong kind in a call of the public interface, before it fails somewhere inside."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Integral, Real
from os import PathLike
from typing import Any, ParamSpec, TypeVar

from acmap.support.errors import UserError

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
_PATHS = ("dataset", "backbone", "name", "folder", "out", "data_dir", "cache_dir", "published", "file")
# An argument's name means the same in every function.
_EXPECTED: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(_PATHS, (str | PathLike, "one name or path")),
    **dict.fromkeys(("seed", "top_k", "image_size"), (Integral, "a whole number")),
    **dict.fromkeys(("datasets", "methods", "seeds"), (list | tuple | range, "a list")),
    **dict.fromkeys(("rows", "columns"), (str | list | tuple, "a name or a list of names")),
    **dict.fromkeys(("class_name", "old_name", "new_name"), (str, "one class's name")),
    "unknown_share": (Real, "a number"),
    "method": (str | type, "one name or class"),
    "split": (str | list | tuple, 'one split, such as "B0-Inc5"'),
    "settings": (Mapping, 'a mapping, such as {"epochs": 5}'),
    "reference": (str, "a row's name"),
    "budget": (str, 'a time with its unit, such as "2h"'),
}


def checked_arguments(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    signature = inspect.signature(function)

    @wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Answer:
        for name, value in signature.bind(*arguments, **options).arguments.items():
            kinds, wanted = _EXPECTED.get(name, (object, ""))
            if not (isinstance(value, kinds) or value is signature.parameters[name].default):
                raise UserError(f"{name} must be {wanted}, but its type is {type(value).__name__}.")
        return function(*arguments, **options)

    return checked
