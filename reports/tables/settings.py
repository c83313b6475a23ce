"""How each cell was run, which would be too long for a caption."""

from acmap.reports.naming import backbone_name
from acmap.reports.pivot import Grid
from acmap.reports.tables.table import WHERE, Table, cell_record, frame_of, text
from acmap.support.names import show_settings


def settings_table(grid: Grid) -> Table:
    records = [
        cell_record(
            column,
            row,
            changed=show_settings(cell.run.method.changed) or None,
            backbone=f"{backbone_name(cell.run)} at {cell.run.protocol.get('image_size')} px",
            seeds=", ".join(map(str, sorted(cell.planned_seeds))),
            hardware="; ".join(f"{precision} on {hardware}" for hardware, precision in cell.by_machine) or None,
            protocol=show_settings(cell.run.protocol),
            settings=show_settings(cell.run.method.settings),
        )
        for column, row, cell in grid.shown_cells()
    ]
    view = [
        *WHERE,
        text("Not its default", "changed"),
        text("Backbone", "backbone"),
        text("Seeds", "seeds"),
        text("Hardware", "hardware"),
    ]
    notes = ["The settings that are not the method's default on that dataset. The CSV file has all of them."]
    return Table.of("settings", "Settings and hardware", notes, frame_of(records), view)
