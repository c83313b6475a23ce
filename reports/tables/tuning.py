"""The table of a grid's points."""

from dataclasses import replace
from functools import partial
from typing import Any

from acmap.reports.pivot import Grid
from acmap.reports.tables.accuracy import MEASURES, SYMBOLS, figures_of, shown_figure
from acmap.reports.tables.table import FINAL, SEEDS, WHERE, Entry, Heading, Record, Shown, Table, frame_of
from acmap.reports.tuning import searches
from acmap.support.names import show_value


def tuning_table(grid: Grid, *, validation: bool) -> Table:
    """Grids on validation images and on test images never share a table."""
    found = [search for search in searches(grid) if search.keys and search.is_validation == validation]
    records, keys = [], dict[str, str]()
    for search in found:
        for trial, cell in search.points:
            record: dict[str, Any] = {
                "dataset": search.place,
                "method": search.name,
                "scored_on": "validation" if validation else "test",
            }
            record |= {**figures_of(cell), "best": validation and cell is search.best.cell and bool(cell.results)}
            keys |= {key: f"settings.{key}" if key in record else key for key in trial.grid}
            records.append(
                record | {keys[key]: "none" if value is None else value for key, value in trial.grid.items()}
            )
    frame = frame_of(records)
    frame = frame[list(dict.fromkeys(["dataset", "method", *keys.values(), *frame.columns]))] if records else frame

    def value(key: str, record: Record) -> str:
        return "–" if record[key] is None else show_value(record[key])

    def figure(measure: str, record: Record) -> Entry:
        return shown_figure(record, measure, bold=record["best"] and measure == "final" and not record["keeps_images"])

    view = [*WHERE, *(Shown(Heading(key), partial(value, column)) for key, column in keys.items())]
    view += [Shown(Heading(SYMBOLS[measure]), partial(figure, measure)) for measure in MEASURES]
    view.append(SEEDS)
    if validation:
        name, title = "tuning", "Tuning on validation images"
        edges = [f"{search.name} ({', '.join(search.edges)}) on {search.place}" for search in found if search.edges]
        notes = [
            f"Accuracy on validation images. Bold is a method's best {FINAL}, which best.toml holds.",
            *(search.caveat for search in found),
        ]
        if edges:
            notes.append(f"The best lies at the grid's edge, so a wider one may do better, for {'; '.join(edges)}.")
    else:
        name, title = "tuning-on-test", "A grid that was scored on test images"
        notes = ["These were scored on test images, so no settings may be chosen from them. Set evaluate_on=val."]
    return replace(Table.of(name, title, notes, frame, view), settings=list(keys.values()))
