"""What a reader must know beside a table's figures."""

from collections import defaultdict
from collections.abc import Sequence

from acmap.engine.settings import Recipe
from acmap.methods.paper import ABLATED
from acmap.reports.naming import USUAL, backbone_name
from acmap.reports.pivot import Cell, Column
from acmap.support.names import show_value

_CUTS = ("max_classes", "train_per_class", "test_per_class", "shots")


def describe_columns(columns: Sequence[Column]) -> str:
    by_backbone: dict[str, list[str]] = defaultdict(list)
    for column in columns:
        protocol = column.run.protocol
        cuts = [f"{key}={protocol[key]}" for key in _CUTS if protocol.get(key)] + ["a given class order"] * (
            "class_order" in protocol
        )
        title = column.title + f" ({', '.join(cuts)})" * bool(cuts)
        by_backbone[f"{backbone_name(column.run)} at {protocol.get('image_size')} px"].append(title)
    return " ".join(f"Measured on {', '.join(titles)} with {backbone}." for backbone, titles in by_backbone.items())


def seed_count(cell: Cell) -> str:
    done, planned = len(cell.results), len(cell.planned_seeds)
    return str(done) if done == planned else f"{done} of {planned}"


def caveats(columns: Sequence[Column], rows: Sequence[str]) -> list[str]:
    notes = []
    for column in columns:
        cells = {row: cell for row, cell in column.cells.items() if row in rows}
        notes += [_machines(column, cells), _grids_on_test(column, cells), _own_settings(column, cells)]
    sources = dict.fromkeys(f.source for column in columns for row, f in column.quoted.items() if row in rows)
    if sources:
        named = "; ".join(filter(None, sources))
        notes.append(f"Quoted figures were not measured here, and are never in bold.{f' From: {named}.' * bool(named)}")
    return notes


def _machines(column: Column, cells: dict[str, Cell]) -> str:
    machines = sorted({machine for cell in cells.values() for machine in cell.by_machine})
    if len(machines) < 2:
        return ""
    listed = "; ".join(f"{precision} on {hardware}" for hardware, precision in machines)
    mixed = [row for row, cell in cells.items() if len(cell.by_machine) > 1]
    within = f", also among the seeds of {', '.join(mixed)}" * bool(mixed)
    return f"{column.title} mixes hardware or precision ({listed}){within}."


def _grids_on_test(column: Column, cells: dict[str, Cell]) -> str:
    trials = [trial for cell in cells.values() for trial in cell.run.grids if not cell.run.is_validation]
    names = ", ".join(dict.fromkeys(trial.entry for trial in trials))
    return names and f"The grid of {names} on {column.title} was scored on test images, so its best is too hopeful."


def _own_settings(column: Column, cells: dict[str, Cell]) -> str:
    """Changed settings that not every row has, and that the row's name does not show."""
    methods, parts = [cell.run.method for cell in cells.values()], []
    for row, cell in cells.items():
        own = [
            f"{key}={show_value(value)}"
            for key, value in cell.run.method.changed.items()
            if (key not in (*USUAL, *ABLATED) or cell.run.label != cell.run.caption)
            and (key not in Recipe.model_fields or any(other.settings.get(key, value) != value for other in methods))
        ]
        own = [each for each in own if each not in row]
        parts += [f"{row} {', '.join(own)}"] * bool(own)
    return f"Not the method's default on {column.title}: {'; '.join(parts)}." * bool(parts)
