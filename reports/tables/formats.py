"""A table as Markdown, CSV, LaTeX and plain text."""

import math
import re
from typing import Any, NamedTuple

import pandas as pd
from rich.cells import cell_len

from acmap.reports.tables.table import AVERAGE, FINAL, Entry, Heading, Table
from acmap.support.escaping import for_latex, for_markdown, for_spreadsheet

_MATHS = {AVERAGE: r"$\bar{A}$", FINAL: "$A_T$"}
_WIDE = 8  # columns, from which a table is set small enough for the width of a two-column page


class _Size(NamedTuple):
    font: str
    gap: float
    plus_minus: str = r"\pm"
    first_column: str = "l"


# By the most characters that a row may have, to stay within CVPR's 497 pt.
_SIZES = {
    95: _Size(r"\footnotesize", 2.5),
    108: _Size(r"\scriptsize", 1.8),
    115: _Size(r"\scriptsize", 1.1, r"\!\pm\!"),
    math.inf: _Size(r"\fontsize{6}{7}\selectfont", 0.8, r"\!\pm\!", "p{8em}"),
}


def as_markdown(table: Table) -> str:
    names = [heading.name for heading in table.headings]
    # A group is named only where the headings alone would not tell two columns apart.
    names = [f"{h.group}: {h.name}" if h.group and names.count(h.name) > 1 else h.name for h in table.headings]
    lines = [
        [for_markdown(name) for name in names],
        ["---:" if heading.numeric else ":---" for heading in table.headings],
    ]
    for family, rows in table.rows_by_family:
        if family:
            lines.append([f"*{for_markdown(family)}*", *("" for _ in names[1:])])
        lines += [[f"**{for_markdown(text)}**" if bold else for_markdown(text) for text, bold in row] for row in rows]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{body}\n\n{for_markdown(' '.join(table.notes))}\n"


def as_csv(table: Table) -> str:
    def cell(key: str, value: Any) -> Any:
        if isinstance(value, str):
            return for_spreadsheet(value)
        return round(value, 6) + 0.0 if isinstance(value, float) and key not in table.settings else value

    guarded = [{key: cell(key, value) for key, value in record.items()} for record in table.records]
    frame = pd.DataFrame(guarded, columns=None if guarded else [h.name for h in table.headings], dtype=object)
    return frame.to_csv(index=False, lineterminator="\n")


def as_latex(table: Table) -> str:
    """A bare tabular, for \\input inside the user's own table environment. It needs booktabs."""
    lines = [f"% {for_latex(line)}" for line in (table.title, *table.notes)]
    size = _latex_size(table)
    lines += [f"{{{size.font}\\setlength{{\\tabcolsep}}{{{size.gap}pt}}%"] if size else []
    columns = ["r" if heading.numeric else "l" for heading in table.headings]
    columns[0] = size.first_column if size else columns[0]
    lines += [f"\\begin{{tabular}}{{{''.join(columns)}}}", r"\toprule"]
    if table.groups:
        lines.append(_latex_row([f"\\multicolumn{{{span}}}{{c}}{{{for_latex(name)}}}" for name, span in table.groups]))
        end, rules = 0, []
        for name, span in table.groups:
            end += span
            rules += [f"\\cmidrule(lr){{{end - span + 1}-{end}}}"] if name else []
        lines.append(" ".join(rules))
    lines.append(_latex_row([_MATHS.get(heading.name) or for_latex(heading.name) for heading in table.headings]))
    for family, rows in table.rows_by_family:
        lines.append(r"\midrule")
        if family:
            lines.append(
                _latex_row([f"\\multicolumn{{{len(table.headings)}}}{{l}}{{\\textit{{{for_latex(family)}}}}}"])
            )
        lines += [_latex_row([_latex_cell(entry, size) for entry in row]) for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}" if size else r"\end{tabular}", ""])


def _latex_size(table: Table) -> _Size | None:
    if len(table.headings) < _WIDE:
        return None
    texts = [[entry.text.replace(" ± ", "") for entry in row] for row in table.rows]
    columns = zip([heading.name for heading in table.headings], *texts, strict=True)
    characters = sum(max(map(len, cells)) for cells in columns)
    return next(size for most, size in _SIZES.items() if characters <= most)


def _latex_cell(entry: Entry, size: _Size | None) -> str:
    spread = re.fullmatch(r"([0-9.]+) ± ([0-9.]+)", entry.text) if size else None
    text = spread[1] if spread else for_latex(entry.text)
    deviation = f"{{\\tiny${size.plus_minus}${spread[2]}}}" if spread and size else ""
    return (f"\\textbf{{{text}}}" if entry.bold else text) + deviation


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
