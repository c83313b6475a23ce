"""Measured figures beside the published ones, and each method's commonest mistakes."""

from collections import Counter
from functools import partial

from acmap.reports import published
from acmap.reports.pivot import Grid
from acmap.reports.summary import number
from acmap.reports.tables.accuracy import MEASURES
from acmap.reports.tables.table import SEEDS, WHERE, Heading, Record, Shown, Table, cell_record, frame_of, text

_CONFUSIONS_A_ROW = 3


def published_table(grid: Grid) -> Table:
    records, notes = [], dict[str, None]()
    for column, row, cell in grid.shown_cells():
        run = cell.run
        for printed in (
            published.published_figures(run.caption, run.dataset.name, run.split) if run.as_published else ()
        ):
            figures: dict[str, float | None] = {}
            for measure in MEASURES:
                mean, figure = cell.summary(measure).mean, getattr(printed, measure)
                gap = None if mean is None or figure is None else mean - figure
                figures |= {f"{measure}_measured": mean, f"{measure}_published": figure, f"{measure}_difference": gap}
            about = {"seeds": len(cell.results), "source": printed.source, "departures": run.method.departures}
            shown = {
                "_table": f"{printed.table} †" if printed.note else printed.table,
                "_title": run.method.title,
            }
            records.append(cell_record(column, row, published_table=printed.table, **figures, **about, **shown))
            notes[f"{printed.table} table: {printed.source}."] = None
            if printed.note:
                notes[f"† {printed.note}"] = None
    notes |= dict.fromkeys(
        f"{r['_title']}, unlike its authors' code: {r['departures']}" for r in records if r["departures"]
    )

    def figure_in(key: str, absent: str, record: Record) -> str:
        return absent if record[key] is None else number(record[key], signed=key.endswith("difference"))

    view = [*WHERE, text("Paper's table", "_table")]
    for measure in MEASURES:
        for name, absent in (("Measured", "missing"), ("Published", "–"), ("Difference", "–")):
            view.append(
                Shown(Heading(name, measure.capitalize()), partial(figure_in, f"{measure}_{name.lower()}", absent))
            )
    said = [
        "Published figures are as printed; ACMap's are means of five runs.",
        *notes,
    ]
    none = [
        "No run here has a paper's dataset, split, weights and settings, so none is compared with a published figure."
    ]
    return Table.of(
        "published", "Measured against published", said if records else none, frame_of(records), [*view, SEEDS]
    )


def confusion_table(grid: Grid) -> Table:
    records = []
    for column in grid.columns:
        for row in column.headline_rows:
            counts: Counter[tuple[str, str]] = Counter()
            for _, result in sorted(column.cells[row].results.items()):
                counts.update({(result.class_order[a], result.class_order[b]): n for a, b, n in result.confusions})
            commonest = counts.most_common(_CONFUSIONS_A_ROW)
            records += [
                cell_record(column, row, true_class=a, taken_for=b, images=count) for (a, b), count in commonest
            ]
    view = [*WHERE, text("Class", "true_class"), text("Taken for", "taken_for")]
    view.append(Shown(Heading("Images"), lambda record: str(record["images"])))
    notes = ["After the last task. A result keeps its ten commonest mistakes, and these are summed over the seeds."]
    return Table.of("confusions", "Commonest confusions", notes, frame_of(records), view)
