"""Predictions as JSON, CSV or a table, written as they come."""

import csv
import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, TextIO

from acmap.support.escaping import for_spreadsheet
from acmap.support.terminal import log

if TYPE_CHECKING:
    from acmap.model.prediction import Prediction


def write_json(predictions: Iterable["Prediction"], output: TextIO) -> None:
    output.write("[")
    try:
        for number, prediction in enumerate(predictions):
            top = [{"label": label, "score": score} for label, score in prediction.top]
            output.write(f"{',' if number else ''}\n{json.dumps(asdict(prediction) | {'top': top})}")
    finally:
        output.write("\n]\n")


def write_csv(predictions: Iterable["Prediction"], output: TextIO) -> None:
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(["path", "rank", "label", "score", "probability", "unknown"])
    for each in predictions:
        for rank, (label, score) in enumerate(each.top, 1):
            has_calibration = rank == 1 and each.probability is not None
            calibrated = [f"{each.probability:.6g}", json.dumps(each.unknown)] if has_calibration else ["", ""]
            writer.writerow(
                [for_spreadsheet(each.path or ""), rank, for_spreadsheet(label), f"{score:.6g}", *calibrated]
            )


def write_table(
    predictions: Iterable["Prediction"], classes: list[str], output: TextIO, *, with_probability: bool
) -> None:
    width, unknown = max(map(len, [*classes, "label"])), 0

    def write(rank: object, score: str, probability: str, label: str, path: str | None) -> None:
        middle = f" {probability:<14}" if with_probability else ""
        print(f"{rank:>4} {score:>9} {middle} {label:<{width}}  {path}", file=output)

    write("rank", "score", "probability", "label", "path")
    for each in predictions:
        unknown += bool(each.unknown)
        probability = "–" if each.probability is None else f"{each.probability:.3f} {'unknown' if each.unknown else ''}"
        for rank, (label, score) in enumerate(each.top, 1):
            write(rank, f"{score:.4f}", probability if rank == 1 else "", label, each.path)
    if unknown and not with_probability:
        log.warning("%d image(s) look like none of the classes. --unknown-share 0.05 marks them.", unknown)
