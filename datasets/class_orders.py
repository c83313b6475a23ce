"""A class order that the user gives: names, or positions among the sorted names, in a list or a file."""

import csv
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from acmap.support.errors import UserError, describe
from acmap.support.names import composed, unknown


def resolve_order(given: str | Sequence[str | int], classes: list[str], needed: int) -> list[str]:
    """The class names. There must be `needed` of them, so that no class is left out in silence."""
    items = _read(Path(given), classes) if isinstance(given, str) else given
    if not items:
        raise UserError("class_order is empty.")
    texts, by_case = [composed(str(item)).strip() for item in items], {name.casefold(): name for name in classes}
    named = [text if text in classes else by_case.get(text.casefold()) for text in texts]
    are_positions = all(text.isdecimal() and int(text) < len(classes) for text in texts)
    if are_positions and None in named:
        named = [classes[int(text)] for text in texts]
    elif are_positions and named != [classes[int(text)] for text in texts] and isinstance(items[0], int):
        raise UserError("class_order: these numbers could be names or positions. Write the names in quotes.")
    if None in named:
        raise UserError(f"class_order: {unknown('class', texts[named.index(None)], classes).split(' Valid:')[0]}")
    order = [name for name in named if name]
    if twice := [name for name, count in Counter(order).items() if count > 1]:
        raise UserError(f"class_order names {twice[0]!r} twice.")
    if len(order) < needed:
        missing = [name for name in classes if name not in order]
        way_out = f"Add them, or set max_classes={len(order)}."
        raise UserError(f"class_order lacks {len(missing)} class(es), such as {missing[0]!r}. {way_out}")
    return order


def _read(path: Path, classes: list[str]) -> Sequence[str | int]:
    """A JSON list, or a name a line, or names between commas."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the class order {path} as UTF-8 text ({describe(error)}).") from None
    with suppress(ValueError):
        if isinstance(items := json.loads(text), list):
            return items
    names = []
    for line in map(str.strip, text.splitlines()):
        if composed(line) in classes:
            names.append(line)
        elif not line.startswith("#"):
            names += [cell for cell in next(csv.reader([line], skipinitialspace=True), []) if cell.strip()]
    return names
