"""Tables with a line for each cell: cost, difference from ACMap, and difference from the published figures."""

from operator import attrgetter

from acmap.reports import published
from acmap.reports.pivot import Grid
from acmap.reports.summary import Summary, number
from acmap.reports.tables.accuracy import MEASURES, describe_columns, seed_count
from acmap.reports.tables.table import Entry, Heading, Table

LEADING = [Heading("Dataset", numeric=False), Heading("Method", numeric=False)]


def cost_table(grid: Grid) -> Table:
    names = ("Training (s)", "Image passes", "Stored parameters", "Peak memory (MB)", "Forgetting", "Seeds")
    notes = [
        "Means over seeds. Training time and passes are what the method costs alone, whatever the cache held.",
        "Forgetting is the mean fall, in points, from a task's best accuracy to its last.",
        describe_columns(grid.columns),
    ]
    table = Table("cost", "Cost and forgetting", notes, [*LEADING, *map(Heading, names)])
    for column in grid.columns:
        for row, cell in column.cells.items():
            means = {
                "train_seconds": Summary.of(cell.values(lambda r: sum(task.train_seconds for task in r.tasks))).mean,
                **{
                    key: Summary.of(cell.values(attrgetter(key))).mean
                    for key in ("image_passes", "stored_parameters", "peak_memory_bytes")
                },
            }
            forgetting = Summary.of(cell.values(attrgetter("forgetting")))
            shown = [
                "missing" if mean is None else f"{mean / unit:,.{digits}f}"
                for mean, unit, digits in zip(means.values(), (1, 1, 1, 1e6), (1, 0, 0, 0), strict=True)
            ]
            table.add(column.title, row, *shown, str(forgetting), seed_count(cell))
            spread = {"forgetting_mean": forgetting.mean, "forgetting_std": forgetting.std, "seeds": len(cell.results)}
            table.records.append({"dataset": column.title, "method": row, **means, **spread})
    return table


def paired_table(grid: Grid) -> Table:
    references = sorted({column.reference for column in grid.columns if column.reference})
    notes = [
        f"Each method less {' or '.join(references)}, in points, paired by seed, with Student's 95% interval.",
        "Bold where the interval excludes zero; other gaps may be noise. It covers the seeds, not the test images.",
    ]
    headings = [Heading(name, measure.capitalize()) for measure in MEASURES for name in ("Difference", "95% interval")]
    table = Table("paired", "Difference from ACMap", notes, [*LEADING, *headings, Heading("Pairs")])
    for column in grid.columns:
        if not (reference := column.reference):
            continue
        base = column.cells[reference].results
        for row, cell in column.cells.items():
            if row == reference:
                continue
            pairs = [(result, base[seed]) for seed, result in sorted(cell.results.items()) if seed in base]
            entries: list[Entry] = []
            record: dict[str, object] = {"dataset": column.title, "method": row, "reference": reference}
            for measure in MEASURES:
                gap = Summary.of([getattr(own, measure) - getattr(other, measure) for own, other in pairs])
                low, high = gap.interval or (None, None)
                clear = low is not None and high is not None and (low > 0 or high < 0)
                entries.append(Entry("missing" if gap.mean is None else number(gap.mean, signed=True), clear))
                entries.append(Entry(" to ".join(number(end, signed=True) for end in gap.interval or ()) or "–"))
                record |= {f"{measure}_difference": gap.mean, f"{measure}_low": low, f"{measure}_high": high}
            table.add(column.title, row, *entries, str(len(pairs)))
            table.records.append({**record, "pairs": len(pairs)})
    return table


def published_table(grid: Grid) -> Table:
    names = ("Measured", "Published", "Difference")
    headings = [Heading(name, measure.capitalize()) for measure in MEASURES for name in names]
    headings = [*LEADING, Heading("Paper's table", numeric=False), *headings, Heading("Seeds")]
    notes = [
        "Published figures are from Fukuda, Kera and Kawamoto (CVPR 2025): five-run means for ACMap, and figures",
        "quoted from the EASE paper for the baselines.",
    ]
    table = Table("published", "Measured against published", notes, headings)
    for column in grid.columns:
        for row, cell in column.cells.items():
            run = cell.run
            printed = published.published_accuracies(run.caption, run.dataset.name) if run.as_published else {}
            for source, figures in printed.items():
                entries: list[str] = []
                record: dict[str, object] = {"dataset": column.title, "method": row, "published_table": source}
                for measure, figure in zip(MEASURES, figures, strict=True):
                    mean = Summary.of(cell.values(attrgetter(measure))).mean
                    gap = None if mean is None else mean - figure
                    entries += ["missing" if mean is None else number(mean), number(figure)]
                    entries.append("–" if gap is None else number(gap, signed=True))
                    record |= {
                        f"{measure}_measured": mean,
                        f"{measure}_published": figure,
                        f"{measure}_difference": gap,
                    }
                doubtful = run.caption == published.DOUBTFUL_CAPTION
                if doubtful and published.DOUBT not in notes:
                    notes.append(published.DOUBT)
                table.add(column.title, row, source + " †" * doubtful, *entries, seed_count(cell))
                table.records.append({**record, "seeds": len(cell.results)})
    if not table.rows:
        table.notes = ["No run here has the paper's dataset, split, weights and settings, so none is compared with it."]
    return table
