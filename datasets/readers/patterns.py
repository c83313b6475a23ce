"""Reading a tree by a `layout`, such as `*/{split}/{class}`."""

import re
from pathlib import Path

from acmap.datasets.images import ReadAs
from acmap.datasets.readers.arrangement import Entry, Layout
from acmap.datasets.readers.names import split_named
from acmap.datasets.readers.walking import has_images, subfolders, walk_images
from acmap.support.errors import UserError
from acmap.support.names import composed

_PIECES = {
    "{class}": "(?P<label>[^/]+)",
    "{class**}": "(?P<label>.+)",  # all levels down to the image
    "{split}": "(?P<split>[^/]+?)",
    "{domain}": "(?P<domain>[^/]+?)",
    "**/": "(?:[^/]+/)*",
    "*": "[^/]*",
}
_PIECE = re.compile(r"(\{[^{}]*\}|\*\*/|\*+)")
_MOST_WILDCARDS = 8
_HOW = "write {class} once, {split} and {domain} at most once, and * for other levels, as in */{split}/{class}"


def compile_layout(layout: str) -> re.Pattern[str]:
    """Images may lie at any depth below the last level. That level may also match their names: `{class}_*`."""
    text = composed(layout).replace("\\", "/").strip().removeprefix("./").strip("/")
    pieces = _PIECE.split(text)
    if len(_PIECE.findall(text)) > _MOST_WILDCARDS:
        raise ValueError(f"write at most {_MOST_WILDCARDS} wildcards")
    expression = "".join(_expression(piece) if _PIECE.fullmatch(piece) else re.escape(piece) for piece in pieces)
    if expression.count("(?P<label>") != 1 or any(expression.count(f"(?P<{once}>") > 1 for once in ("split", "domain")):
        raise ValueError(_HOW)
    below = "(?:/(?P<rest>.+))" + ("" if text.endswith("}") else "?")
    return re.compile(expression + below, re.IGNORECASE | re.DOTALL)


def _expression(piece: str) -> str:
    if piece.startswith("{split:"):  # just these folders, as in {split:Train,val}
        return f"(?P<split>{'|'.join(map(re.escape, piece[len('{split:') : -1].split(',')))})"
    if (piece := "*" if set(piece) == {"*"} else piece) not in _PIECES:
        raise ValueError(_HOW)
    return _PIECES[piece]


def read_pattern(folder: Path, layout: str) -> Layout:
    """The pattern starts at the folder, or inside the wrappers around its content if it fits better there."""
    pattern, files, roots = compile_layout(layout), list(walk_images(folder)), [folder]
    while len(inner := [child for child in subfolders(roots[-1]) if has_images(child)]) == 1 and len(roots) < 16:
        roots += inner
    matches = max((_matches(pattern, root, files) for root in roots), key=_fit)
    entries: list[Entry] = []
    for file, match in matches.items():
        if split_named(mark := match.groupdict().get("split", "train")):
            entries.append((mark, match["label"], file))
    if not entries:
        example = f" Its images are like {composed(str(files[0].relative_to(folder)))}." if files else ""
        splits = " A {split} is a name with train, val or test in it." if matches else ""
        raise UserError(f"The layout {layout!r} fits no image in {folder}.{example}{splits}")
    found = Layout.of(folder, entries, [])
    found.read_as = read_by_layout(layout)
    if "domain" in pattern.groupindex:
        found.domain_of = {file: match["domain"] for file, match in matches.items()}
    if unused := sorted(set(files) - {file for _, _, file in entries}):
        found.notes.append(
            f"{len(unused)} image(s) do not fit the layout and are not used: {found.show(unused[0])}, …."
        )
    return found


def read_by_layout(layout: str) -> ReadAs:
    return ReadAs(f"the folders, as {layout}", "the folders", {"layout": layout})


def _matches(pattern: re.Pattern[str], root: Path, files: list[Path]) -> dict[Path, re.Match[str]]:
    inside = (file for file in files if file.is_relative_to(root))
    return {file: match for file in inside if (match := pattern.fullmatch(composed(file.relative_to(root).as_posix())))}


def _fit(matches: dict[Path, re.Match[str]]) -> tuple[bool, int]:
    """Several classes, and then images that lie right at the pattern's last level."""
    named = [match for match in matches.values() if split_named(match.groupdict().get("split", "train"))]
    return len({match["label"] for match in named}) > 1, sum("/" not in (match["rest"] or "") for match in named)
