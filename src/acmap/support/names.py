"""Matching the names that people type."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from acmap.support.errors import UserError


def squash(name: str) -> str:
    """`CIFAR-100`, `cifar_100` and `cifar100` all become `cifar100`. `ACMap+` is not `ACMap`."""
    return re.sub(r"[\W_]+", "", name.casefold().replace("+", "plus"))


def composed(name: str) -> str:
    """The NFC form of a file name, with bytes that are not UTF-8 made printable."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def some_of(names: Sequence[str], most: int = 12) -> str:
    return ", ".join([*names[:most], "…"] if len(names) > most else names)


def show_value(value: Any) -> str:
    """As a user would type it."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value, ensure_ascii=False)


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    """A message for a name that does not exist, with the nearest that does."""
    choices = sorted(set(valid))
    by_lower_case = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return f"Unknown {kind} {name!r}.{hint} Valid: {', '.join(choices)}."


def pick(kind: str, name: str, valid: Iterable[str]) -> str:
    """The valid name that `name` spells, whatever its case and punctuation."""
    choices = list(valid)
    for choice in choices:
        if squash(choice) == squash(name):
            return choice
    raise UserError(unknown(kind, name, choices))


def show_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={show_value(value)}" for key, value in settings.items())
