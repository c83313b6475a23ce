"""What a user asks of a report: its rows and columns, the reference, and figures to quote."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from acmap.datasets.catalogue import known_name
from acmap.reports.naming import backbone_name, dataset_title
from acmap.reports.pivot import Column, Grid
from acmap.reports.published import Quoted, read_quoted
from acmap.support.errors import UserError, bullet_list
from acmap.support.names import squash, unknown
from acmap.support.terminal import log

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(\[]*[)\]])")


@dataclass(frozen=True)
class Choices:
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    reference: str | None = None
    published: Path | None = None

    def apply_to(self, grid: Grid) -> None:
        if self.published:
            _quote(grid, self.published)
        titles = {column.title: column for column in grid.columns}
        if chosen := _named("column", self.columns, list(titles), lambda text: _columns_named(grid, text)):
            grid.columns = [titles[title] for title in chosen]
        rows = _named("row", self.rows, grid.rows, lambda text: _rows_named(grid, text))
        references = _named(
            "row", [self.reference] if self.reference else [], grid.rows, lambda t: _rows_named(grid, t)
        )
        for column in grid.columns:
            if len(own := [row for row in references if row in column.cells]) > 1:
                raise UserError(f"The reference could be any of these. Name one:{bullet_list(own)}")
            column.chosen_rows, column.chosen_reference = rows or None, "".join(own) if references else None
        if references and not any(column.reference for column in grid.columns):
            raise UserError(f"The reference must have runs to pair by seed, and {references[0]} has none here.")
        grid.rows = rows or grid.rows


def _named(kind: str, texts: Sequence[str], valid: list[str], find: Callable[[str], list[str]]) -> list[str]:
    """Each text is one name, or several between commas."""
    chosen = []
    for text in texts:
        for name in map(str.strip, [text] if find(text) else filter(None, _COMMA_OUTSIDE_BRACKETS.split(text))):
            if not (found := find(name)):
                raise UserError(unknown(kind, name, valid))
            chosen += found
    return list(dict.fromkeys(chosen))


def _spelling(name: str) -> str:
    return squash(name.replace("∞", "none").replace(".", "point"))


def _rows_named(grid: Grid, text: str) -> list[str]:
    """By a row's name; or by a method's, which stands for its main rows."""
    if text in grid.rows:
        return [text]
    wanted, runs = _spelling(text), [cell.run for column in grid.columns for cell in column.cells.values()]
    methods = {run.method.name for run in runs if wanted in (_spelling(run.method.name), _spelling(run.method.title))}
    leading = {row for column in grid.columns for method in methods for row in column.leading_rows(method)}
    by_name = [row for row in grid.rows if _spelling(row) == wanted] or [row for row in grid.rows if row in leading]
    return by_name or [row for row in grid.rows if _spelling(row) == f"{wanted}quoted"]


def _columns_named(grid: Grid, text: str) -> list[str]:
    """By a column's title; or by a dataset, a split or a backbone, which stands for all of its columns."""
    whole = [column.title for column in grid.columns if squash(text) == squash(column.title)]
    return whole or [c.title for c in grid.columns if squash(known_name(text) or text) in _aspects(c)]


def _aspects(column: Column) -> set[str]:
    run = column.run
    return set(map(squash, (run.dataset.name, dataset_title(run), run.split, backbone_name(run))))


def _quote(grid: Grid, path: Path) -> None:
    unplaced = []
    for figure in read_quoted(path):
        row, columns = f"{figure.method} (quoted)", [column for column in grid.columns if _is_about(figure, column)]
        unplaced += [] if columns else [f"{figure.method} on {figure.dataset} {figure.split} {figure.backbone}".strip()]
        for column in columns:
            if column.quoted.setdefault(row, figure) != figure:
                raise UserError(f"{path} gives {figure.method} on {column.title} twice. Name them apart.")
            if row not in grid.rows:
                grid.rows.append(row)
    if unplaced:
        log.warning("No column of test accuracies here matches these of %s:%s", path, bullet_list(unplaced[:20]))


def _is_about(figure: Quoted, column: Column) -> bool:
    run = column.run
    same_data = squash(known_name(figure.dataset) or figure.dataset) == squash(run.dataset.name)
    same_weights = squash(figure.backbone) in ("", squash(run.backbone.name), squash(backbone_name(run)))
    is_comparable = run.dataset.standard is not False and not run.is_validation
    return same_data and figure.split == run.split and same_weights and is_comparable
