"""Tables with a line for each cell: cost, difference from the reference and from published figures, confusions."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

from acmap.benchmarks.results import Result
from acmap.engine.settings import Recipe
from acmap.reports import published
from acmap.reports.pivot import Cell, Column, Grid
from acmap.reports.summary import Summary, number
from acmap.reports.tables.accuracy import MEASURES
from acmap.reports.tables.notes import describe_columns, seed_count
from acmap.reports.tables.table import WHERE, Entry, Heading, Record, Shown, Table, frame_of, text

_CONFUSIONS_A_ROW = 3
_SEEDS = Shown(Heading("Seeds"), lambda record: record["_seeds"])


def _cells(grid: Grid) -> Iterator[tuple[Column, str, Cell]]:
    return ((column, row, cell) for column in grid.columns for row, cell in column.shown.items())


def _record(column: Column, row: str, **figures: Any) -> dict[str, Any]:
    return {
        "dataset": column.title,
        "method": row,
        **figures,
        "keeps_images": column.cells[row].run.method.keeps_images,
    }


def cost_table(grid: Grid) -> Table:
    records = []
    for column, row, cell in _cells(grid):
        machines = cell.by_machine or {("", ""): []}
        for (hardware, precision), results in machines.items():
            seeds = seed_count(cell) if len(machines) == 1 else f"{len(results)} of {len(cell.planned_seeds)}"
            records.append(
                _record(column, row, **_costs(results), hardware=hardware, precision=precision, _seeds=seeds)
            )

    def amount(key: str, unit: float, digits: int, record: Record) -> str:
        absent = "unknown" if record["seeds"] else "missing"
        return absent if record[key] is None else f"{record[key] / unit:,.{digits}f}"

    view = [
        *WHERE,
        Shown(Heading("Training (s)"), partial(amount, "train_seconds", 1, 1)),
        Shown(Heading("Image passes"), partial(amount, "image_passes", 1, 0)),
        Shown(Heading("Stored parameters"), partial(amount, "stored_parameters", 1, 0)),
        Shown(Heading("Peak memory (MB)"), partial(amount, "peak_memory_bytes", 1e6, 0)),
        Shown(Heading("Forgetting"), lambda r: str(Summary(r["forgetting_mean"], r["forgetting_std"], r["seeds"]))),
        Shown(
            Heading("Backward transfer"),
            lambda r: str(Summary(r["backward_transfer_mean"], r["backward_transfer_std"], r["seeds"])),
        ),
        _SEEDS,
    ]
    machines_used = sorted({f"{r['precision']} on {r['hardware']}" for r in records if r["seeds"]})
    is_mixed = len(machines_used) > 1
    notes = [
        "Means over seeds. Training time and passes are what the method costs alone, whatever the cache held.",
        "Forgetting is the mean fall, in points, from a task's best accuracy to its last.",
        "Backward transfer is the mean change from a task's first accuracy to its last.",
        describe_columns(grid.columns),
        "Seeds from other hardware or another precision have a line of their own." * is_mixed,
        f"All in {machines_used[0]}." if len(machines_used) == 1 else "",
    ]
    view += [text("Hardware", "hardware"), text("Precision", "precision")] * is_mixed
    return Table.of("cost", "Cost and forgetting", notes, frame_of(records), view)


def _costs(results: list[Result]) -> dict[str, float | None]:
    def mean(values: list[Any]) -> float | None:
        return fmean(values) if values and None not in values else None

    forgetting = Summary.of([result.forgetting for result in results if result.forgetting is not None])
    transfer = Summary.of([result.backward_transfer for result in results if result.backward_transfer is not None])
    return {
        "train_seconds": mean([sum(task.train_seconds for task in result.tasks) for result in results]),
        "image_passes": mean([result.image_passes or None for result in results]),  # Format 1 has 0 for unknown.
        "stored_parameters": mean([result.stored_parameters for result in results]),
        "peak_memory_bytes": mean([result.peak_memory_bytes for result in results]),
        "forgetting_mean": forgetting.mean,
        "forgetting_std": forgetting.std,
        "backward_transfer_mean": transfer.mean,
        "backward_transfer_std": transfer.std,
        "seeds": len(results),
    }


def paired_table(grid: Grid) -> Table:
    return _differences(
        "paired", "Difference from {}", [(c, row, c.reference) for c, row, _ in _cells(grid) if c.reference]
    )


def plus_ablation_table(grid: Grid) -> Table:
    comparisons = []
    for column in grid.columns:
        variants = [
            row for row, cell in column.cells.items() if cell.run.method.name == "acmap-plus" and not cell.run.grids
        ]
        whole = [row for row in variants if column.cells[row].run.method.changed.keys() <= Recipe.model_fields.keys()]
        nearest = min(whole, key=lambda row: len(column.cells[row].run.method.changed), default=None)
        if reference := column.chosen_reference if column.chosen_reference in variants else nearest:
            comparisons += [(column, row, reference) for row in variants]
    return _differences("ablation-acmap-plus", "The share of each step of {}", comparisons)


def _differences(name: str, title: str, comparisons: list[tuple[Column, str, str]]) -> Table:
    """Each comparison is of a row with its reference."""
    records, titles = [], set()
    for column, row, reference in comparisons:
        if row != reference:
            cell, base = column.cells[row], column.cells[reference]
            pairs = [
                (result, base.results[seed]) for seed, result in sorted(cell.results.items()) if seed in base.results
            ]
            figures: dict[str, float | None] = {}
            for measure in MEASURES:
                gap = Summary.of([getattr(own, measure) - getattr(other, measure) for own, other in pairs])
                low, high = gap.interval or (None, None)
                figures |= {f"{measure}_difference": gap.mean, f"{measure}_low": low, f"{measure}_high": high}
            records.append(_record(column, row, reference=reference, **figures, pairs=len(pairs)))
            titles.add(base.run.method.title)

    def difference(measure: str, record: Record) -> Entry:
        mean, low, high = (record[f"{measure}_{part}"] for part in ("difference", "low", "high"))
        is_clear = low is not None and (low > 0 or high < 0) and not record["keeps_images"]
        return Entry("missing" if mean is None else number(mean, signed=True), is_clear)

    def interval(measure: str, record: Record) -> str:
        ends = [record[f"{measure}_{end}"] for end in ("low", "high")]
        return "–" if None in ends else " to ".join(number(end, signed=True) for end in ends)

    view = list(WHERE)
    for measure in MEASURES:
        view.append(Shown(Heading("Difference", measure.capitalize()), partial(difference, measure)))
        view.append(Shown(Heading("95% interval", measure.capitalize()), partial(interval, measure)))
    view.append(Shown(Heading("Pairs"), lambda record: str(record["pairs"])))
    references = " or ".join(sorted({record["reference"] for record in records}))
    notes = [
        f"Each method less {references}, in points, paired by seed, with Student's 95% interval.",
        "Bold where the interval excludes zero; other gaps may be noise. It covers the seeds, not the test images.",
    ]
    return Table.of(name, title.format(" or ".join(sorted(titles))), notes, frame_of(records), view)


def published_table(grid: Grid) -> Table:
    records, notes = [], dict[str, None]()
    for column, row, cell in _cells(grid):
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
                "_seeds": seed_count(cell),
                "_title": run.method.title,
            }
            records.append(_record(column, row, published_table=printed.table, **figures, **about, **shown))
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
        "published", "Measured against published", said if records else none, frame_of(records), [*view, _SEEDS]
    )


def confusion_table(grid: Grid) -> Table:
    records = []
    for column in grid.columns:
        for row in column.headline_rows:
            counts: Counter[tuple[str, str]] = Counter()
            for _, result in sorted(column.cells[row].results.items()):
                counts.update({(result.class_order[a], result.class_order[b]): n for a, b, n in result.confusions})
            commonest = counts.most_common(_CONFUSIONS_A_ROW)
            records += [_record(column, row, true_class=a, taken_for=b, images=count) for (a, b), count in commonest]
    view = [*WHERE, text("Class", "true_class"), text("Taken for", "taken_for")]
    view.append(Shown(Heading("Images"), lambda record: str(record["images"])))
    notes = ["After the last task. A result keeps its ten commonest mistakes, and these are summed over the seeds."]
    return Table.of("confusions", "Commonest confusions", notes, frame_of(records), view)
