"""A table, and its Markdown, CSV, LaTeX and plain-text forms."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd
from rich.cells import cell_len

from acmap.support.escaping import for_latex, for_markdown, for_spreadsheet


class Entry(NamedTuple):
    text: str
    bold: bool = False


class Heading(NamedTuple):
    name: str
    group: str = ""  # spans neighbouring columns
    numeric: bool = True


@dataclass
class Table:
    name: str  # of its files
    title: str
    notes: list[str]
    headings: list[Heading]
    rows: list[list[Entry]] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)  # the same figures as numbers, for CSV

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper line of headings with their spans, or nothing."""
        spans = [(group, len(list(members))) for group, members in groupby(h.group for h in self.headings)]
        return spans if any(group for group, _ in spans) else []

    def add(self, *entries: Entry | str) -> None:
        self.rows.append([Entry(entry) if isinstance(entry, str) else entry for entry in entries])


def as_markdown(table: Table) -> str:
    several = sum(bool(group) for group, _ in table.groups) > 1  # A lone group is named in the notes.
    names = [f"{h.group}: {h.name}" if several and h.group else h.name for h in table.headings]
    lines = [
        [for_markdown(name) for name in names],
        ["---:" if heading.numeric else ":---" for heading in table.headings],
        *([f"**{for_markdown(text)}**" if bold else for_markdown(text) for text, bold in row] for row in table.rows),
    ]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{body}\n\n{for_markdown(' '.join(table.notes))}\n"


def as_csv(table: Table) -> str:
    guarded = [
        {k: for_spreadsheet(v) if isinstance(v, str) else _rounded(v) for k, v in r.items()} for r in table.records
    ]
    frame = pd.DataFrame(guarded, columns=None if guarded else [h.name for h in table.headings], dtype=object)
    return frame.to_csv(index=False, lineterminator="\n")


def _rounded(value: Any) -> Any:
    return round(value, 6) + 0.0 if isinstance(value, float) else value


def as_latex(table: Table) -> str:
    """A bare tabular, for \\input inside the user's own table environment. It needs booktabs."""
    lines = [f"% {for_latex(line)}" for line in (table.title, *table.notes)]
    lines += [f"\\begin{{tabular}}{{{''.join('r' if h.numeric else 'l' for h in table.headings)}}}", r"\toprule"]
    if table.groups:
        lines.append(_latex_row([f"\\multicolumn{{{span}}}{{c}}{{{for_latex(name)}}}" for name, span in table.groups]))
        end, rules = 0, []
        for name, span in table.groups:
            end += span
            rules += [f"\\cmidrule(lr){{{end - span + 1}-{end}}}"] if name else []
        lines.append(" ".join(rules))
    lines += [_latex_row([for_latex(heading.name) for heading in table.headings]), r"\midrule"]
    for row in table.rows:
        lines.append(_latex_row([f"\\textbf{{{for_latex(text)}}}" if bold else for_latex(text) for text, bold in row]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def as_text(table: Table) -> str:
    """For a terminal; a star stands for bold."""
    lines = [[f"{h.name}  " for h in table.headings], *([f"{t} {'*' if b else ' '}" for t, b in r] for r in table.rows)]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]

    def padded(text: str, width: int, heading: Heading) -> str:
        space = " " * (width - cell_len(text))
        return space + text if heading.numeric else text + space

    return "\n".join(" ".join(map(padded, line, widths, table.headings)).rstrip() for line in lines)
