"""What a reader must know beside a table's figures."""

from collections import defaultdict
from collections.abc import Sequence

from acmap.engine.settings import Encoding, Recipe
from acmap.methods.paper import ABLATED
from acmap.reports.naming import USUAL, backbone_name
from acmap.reports.pivot import Cell, Column
from acmap.support.names import show_value

# A caption names every other setting of the protocol, since it may leave images out.
_IN_THE_TITLE = {"evaluate_on", "val_share", "imbalance", "imbalance_order", "shots_by_seed"}
_NOT_LISTED = {*Encoding.model_fields, *_IN_THE_TITLE, "shuffle", "class_order"}


def describe_columns(columns: Sequence[Column]) -> str:
    by_backbone: dict[str, list[str]] = defaultdict(list)
    for column in columns:
        protocol = column.run.protocol
        cuts = [f"{key}={show_value(value)}" for key, value in protocol.items() if value and key not in _NOT_LISTED]
        if "class_order" in protocol:
            cuts.append("a given class order")
        title = f"{column.title} ({', '.join(cuts)})" if cuts else column.title
        by_backbone[f"{backbone_name(column.run)} at {protocol.get('image_size')} px"].append(title)
    return " ".join(f"Measured on {', '.join(titles)} with {backbone}." for backbone, titles in by_backbone.items())


def seed_count(cell: Cell) -> str:
    done, planned = len(cell.results), len(cell.planned_seeds)
    return str(done) if done == planned else f"{done} of {planned}"


def caveats(columns: Sequence[Column], rows: Sequence[str]) -> list[str]:
    """What would make a figure misleading, were it not said."""
    notes, mixed = [], []
    for column in columns:
        cells = {row: cell for row, cell in column.cells.items() if row in rows}
        notes.append(_grids_on_test(column, cells))
        if len({precision for cell in cells.values() for _, precision in cell.by_machine}) > 1:
            mixed.append(column.title)
    if mixed:
        notes.append(f"The runs on {', '.join(mixed)} differ in precision, as the table of settings shows.")
    sources = dict.fromkeys(f.source for column in columns for row, f in column.quoted.items() if row in rows)
    if sources:
        origin = f" (from {named})" if (named := "; ".join(filter(None, sources))) else ""
        notes.append(f"Quoted figures{origin} were not measured here, and are never in bold.")
    return notes


def _grids_on_test(column: Column, cells: dict[str, Cell]) -> str:
    trials = [trial for cell in cells.values() for trial in cell.run.grids if not cell.run.is_validation]
    names = ", ".join(dict.fromkeys(trial.entry for trial in trials))
    return names and f"The grid of {names} on {column.title} was scored on test images, so its best is too hopeful."


def own_settings(column: Column) -> str:
    """Changed settings that not every row has, and that the row's name does not show."""
    methods, parts = [cell.run.method for cell in column.shown.values()], []
    for row, cell in column.shown.items():
        own = [
            f"{key}={show_value(value)}"
            for key, value in cell.run.method.changed.items()
            if (key not in (*USUAL, *ABLATED) or cell.run.label != cell.run.caption)
            and (key not in Recipe.model_fields or any(other.settings.get(key, value) != value for other in methods))
        ]
        if own := [each for each in own if each not in row]:
            parts.append(f"{row} {', '.join(own)}")
    return f"Not the method's default on {column.title}: {'; '.join(parts)}." if parts else ""
