"""Keeping users' text as text in each output format."""

import re
import unicodedata

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # Or they would belong to the \\ before them.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "∞": r"$\infty$",
    "−": "$-$",
    "–": "--",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "Ā": r"\={A}",
}


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", _one_line(text))


def for_latex(text: str) -> str:
    """Other scripts pass unchanged, and need a document that has their fonts."""
    text = re.sub("-(?=-)", "-\0", _one_line(unicodedata.normalize("NFC", text)))
    return "".join("{}" if character == "\0" else _LATEX.get(character, character) for character in text)
