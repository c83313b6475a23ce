"""How a method is written down: a name, or FILE.py:ClassName. Needs no torch."""

import os
from pathlib import Path

from acmap.support.names import squash


def split_file_source(text: str) -> tuple[str, str] | None:
    """The file and the class, or None for a plain name."""
    if ".py:" in text:
        file, _, name = text.rpartition(":")
        return file, name
    return (text, "") if text.endswith(".py") else None


def anchor_method(text: str, folder: Path = Path()) -> str:
    """A method's file becomes absolute; a name stays as it is."""
    if parts := split_file_source(text):
        return f"{os.path.abspath(folder / os.path.expanduser(parts[0]))}:{parts[1]}"  # noqa: PTH100, PTH111
    return text


def same_method(source: str, text: str) -> bool:
    """Whether `text` names this source. A class in a file also answers to its bare name."""
    parts = split_file_source(source)
    return source == text or squash(parts[1] if parts else source) == squash(text)
