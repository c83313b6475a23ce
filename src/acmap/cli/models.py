"""`acmap learn`, `acmap predict`, `acmap methods` and `acmap check-method`."""

import csv
import json
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from acmap.cli import options
from acmap.support.errors import UserError
from acmap.support.escaping import for_spreadsheet
from acmap.support.terminal import console

if TYPE_CHECKING:
    from acmap.model.model import Prediction

ModelDir = Annotated[Path, Argument(metavar="MODEL_DIR")]
MethodName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="For a new model; default: acmap, but acmap-plus is better. One in your own file is named every time.",
    ),
]


def learn(
    model_dir: ModelDir,
    images: Annotated[Path, Argument(metavar="IMAGE_FOLDER", help="A folder or archive of class folders.")],
    method: MethodName = None,
    backbone: options.Backbone = None,
    seed: Annotated[int | None, Option(metavar="N", help="For a new model; default: 1993.")] = None,
    assignments: options.Assignments = None,
    device: options.Device = None,
    skip_bad_images: options.SkipBadImages = False,
) -> None:
    """Teach a new or existing model the classes in a folder, as one task."""
    settings = options.settings_from(assignments, device, skip_bad_images)
    skip = settings.pop("skip_bad_images", False) is True
    from acmap.model.model import Model

    model = Model(model_dir, method=method, backbone=backbone, seed=seed, settings=settings)
    learned = model.learn(images, skip_bad_images=skip)
    print(f"Learned {len(learned)} class(es): {', '.join(learned)}\n{model_dir} knows {len(model.classes)} in all.")


def predict(
    model_dir: ModelDir,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    top_k: Annotated[int, Option(metavar="K", min=1, help="How many classes to give for each image.")] = 1,
    as_json: options.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    method: Annotated[str | None, Option(metavar="FILE.py:Class", help="Only for a method in your own file.")] = None,
    backbone: options.Backbone = None,
    assignments: options.Assignments = None,
    device: options.Device = None,
    skip_bad_images: options.SkipBadImages = False,
) -> None:
    """Name the class of each image."""
    if as_json and as_csv:
        raise UserError("Choose one of --json and --csv.")
    from acmap.model.model import Model

    output = sys.stdout
    with redirect_stdout(sys.stderr):  # A user's method may print.
        model = Model(model_dir, method=method, backbone=backbone, settings=options.settings_from(assignments, device))
        predictions = model.predict(images, top_k=top_k, skip_bad_images=skip_bad_images)
        if as_json:
            output.write("[")
            try:
                for number, prediction in enumerate(predictions):
                    output.write(f"{',' if number else ''}\n{json.dumps(_as_object(prediction))}")
            finally:
                output.write("\n]\n")
        elif as_csv:
            writer = csv.writer(output, lineterminator="\n")
            writer.writerow(["path", "rank", "label", "score"])
            for path, rank, label, score in _rows(predictions):
                writer.writerow([for_spreadsheet(path), rank, for_spreadsheet(label), f"{score:.6g}"])
        else:
            width = max(map(len, [*model.classes, "label"]))
            print(f"rank {'score':>9}  {'label':<{width}}  path", file=output)
            for path, rank, label, score in _rows(predictions):
                print(f"{rank:>4} {score:>9.4f}  {label:<{width}}  {path}", file=output)


def methods(as_json: options.AsJson = False) -> None:
    """List the methods, with each one's paper, cost of inference, and how it was verified."""
    from acmap.methods.registry import BUILT_IN, entry_points, find_method

    facts = ("citation", "passes", "complexity", "keeps_images", "verified", "departures")
    found = [find_method(name) for name in (*BUILT_IN, *entry_points())]
    rows = [{"name": m.name, "title": m.title, **{fact: getattr(m.kind, fact) for fact in facts}} for m in found]
    if as_json:
        options.print_json(rows)
        return
    for row in rows:
        bound = ", not exemplar-free" * bool(row["keeps_images"])
        print(f"{row['name']:<12} {row['title']} ({row['citation'] or 'no paper stated'}){bound}")
        passes, verified = (row[fact] or "not stated" for fact in ("passes", "verified"))
        print(f"{'':<12} Passes an image: {passes}; {row['complexity']}. Verified: {verified}.")


def check_method(
    method: Annotated[str, Argument(metavar="METHOD", help="FILE.py:Class, or a name.")],
    assignments: options.Assignments = None,
) -> None:
    """Check, on a tiny random ViT, that a method keeps the contract that runs, resuming and models rest on."""
    from acmap.methods.contract import check_method

    try:
        check_method(method, options.settings_from(assignments, None))
    except AssertionError as error:
        console.print(f"{method} breaks the contract: {error}", style="red")
        raise Exit(1) from None
    print(f"{method} keeps the contract.")


def _as_object(prediction: "Prediction") -> dict[str, object]:
    return {**asdict(prediction), "top": [{"label": label, "score": score} for label, score in prediction.top]}


def _rows(predictions: Iterable["Prediction"]) -> Iterable[tuple[str, int, str, float]]:
    return ((each.path or "", rank, *entry) for each in predictions for rank, entry in enumerate(each.top, 1))
