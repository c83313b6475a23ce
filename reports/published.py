"""Figures that were printed elsewhere: those of published.csv, and a user's own file of that form."""

import csv
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from acmap.datasets.readers.table_files import parsings
from acmap.datasets.splits import SplitText
from acmap.methods.paper import SPLITS
from acmap.support.documents import validate
from acmap.support.errors import UserError
from acmap.support.names import squash

# Inference time as a multiple of ACMap's, after the last task of ImageNet-R, from the ACMap paper.
_TIME_RATIOS = {"SimpleCIL": 0.96, "APER": 1.88, "EASE": 39.0}
_NEEDED = ("method", "dataset", "split", "average", "final")


def _as_typed(text: Any) -> Any:
    return None if text in ("-", "–", "—") else text.removesuffix("%").strip().replace(",", ".")


Percent = Annotated[Annotated[float, Field(ge=0, le=100)] | None, BeforeValidator(_as_typed)]


class Quoted(BaseModel):
    method: str
    dataset: str
    split: SplitText
    average: Percent = None
    final: Percent = None
    backbone: str = ""
    table: str = ""
    source: str = ""
    note: str = ""  # a reason to doubt the figure


def read_quoted(path: Path) -> list[Quoted]:
    figures: dict[tuple[str, ...], Quoted] = {}
    for number, row in _records(path):
        figure = validate(Quoted, {key: cell for key, cell in row.items() if cell}, f"{path}, row {number}")
        key = figure.method, squash(figure.dataset), figure.split, figure.backbone, figure.table
        if figures.setdefault(key, figure) != figure:
            raise UserError(f"{path} gives {figure.method} on {figure.dataset} {figure.split} twice. Name them apart.")
    if not figures:
        raise UserError(f"{path} has headings but no figures.")
    return list(figures.values())


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    for rows in parsings(path):
        for start, row in enumerate(rows[:10]):
            if set(_NEEDED) <= set(header := [squash(cell) for cell in row]):
                for number, cells in enumerate(rows[start + 1 :], start + 2):
                    if cells[0].startswith("#") or cells == row:
                        continue
                    if any(cells[len(header) :]) or len(cells) <= max(map(header.index, _NEEDED[:3])):
                        raise UserError(
                            f"{path}, row {number}: it has {len(cells)} cell(s) for {len(header)} headings."
                        )
                    yield number, dict(zip(header, cells, strict=False))
                return
    raise UserError(f"{path} needs a row of headings: {','.join(_NEEDED)},source")


@cache
def _built_in() -> list[Quoted]:
    """As printed: the ACMap paper's own tables differ by up to 0.03 for one setting."""
    return read_quoted(Path(__file__).with_name("published.csv"))


def published_figures(caption: str, dataset: str, split: str) -> list[Quoted]:
    return [each for each in _built_in() if (each.method, each.dataset, each.split) == (caption, dataset, split)]


def published_curve(caption: str, dataset: str, split: str, seed: int) -> list[float]:
    """Top-1 after each task, from the authors' logs. Empty where it is not known."""
    with Path(__file__).with_name("published_curves.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if (row["method"], row["dataset"], row["split"], int(row["seed"])) == (caption, dataset, split, seed):
                return [float(value) for value in row["top1"].split()]
    return []


def published_accuracies(caption: str, dataset: str) -> dict[str, tuple[float | None, ...]]:
    """(average, final) on the dataset's usual split, by the paper's table."""
    return {
        each.table: (each.average, each.final) for each in published_figures(caption, dataset, SPLITS.get(dataset, ""))
    }


def published_time_ratio(caption: str, dataset: str) -> float | None:
    return _TIME_RATIOS.get(caption) if dataset == "imagenet-r" else None
