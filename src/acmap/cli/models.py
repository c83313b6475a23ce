"""The commands on a lasting model."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from acmap.cli import options
from acmap.cli.predictions import write_csv, write_json, write_table
from acmap.support.errors import UserError
from acmap.support.terminal import size_text

if TYPE_CHECKING:
    from acmap.model.folder import ModelFolder
    from acmap.model.model import Model

ModelDir = Annotated[Path, Argument(metavar="MODEL_DIR")]
Dataset = Annotated[str, Argument(metavar="IMAGES", help="Labelled images, in any form that --dataset takes.")]
MethodName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="For a new model; default: acmap, but acmap-plus is better. One in your own file is named every time.",
    ),
]
OwnMethod = Annotated[str | None, Option(metavar="FILE.py:Class", help="Only for a method in your own file.")]
_SHARE = "The share of known classes' images that may be called unknown."
UnknownShare = Annotated[float, Option(metavar="SHARE", help=_SHARE)]


def learn(
    model_dir: ModelDir,
    images: Annotated[Path, Argument(metavar="IMAGE_FOLDER", help="A folder or archive of class folders.")],
    method: MethodName = None,
    backbone: options.Backbone = None,
    seed: Annotated[int | None, Option(metavar="N", help="For a new model; default: 1993.")] = None,
    assignments: options.Assignments = None,
    device: options.Device = None,
    skip_bad_images: options.SkipBadImages = False,
    calibrate: Annotated[
        bool, Option(help="Rehearse the lesson on two thirds of its images, and score the rest.")
    ] = True,
    as_json: options.AsJson = False,
) -> None:
    """Teach a new or existing model new classes, or more images of known ones, as one lesson."""
    settings = options.settings_from(assignments, device, skip_bad_images)
    skip = settings.pop("skip_bad_images", False) is True
    with _opened(model_dir, method, backbone=backbone, seed=seed, settings=settings) as model:
        known = model.classes
        learned = model.learn(images, skip_bad_images=skip, calibrate=calibrate)
    lines = [f"Learned {len(learned)} class(es): {', '.join(learned)}"]
    if again := [name for name in learned if name in known]:
        lines.append(f"Known already, and now with more images: {', '.join(again)}")
    lines.append(f"{model_dir} knows {len(model.classes)} in all.")
    _say("\n".join(lines), {"learned": learned, "classes": model.classes}, as_json)


def predict(
    model_dir: ModelDir,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    top_k: Annotated[int, Option(metavar="K", min=1, help="How many classes to give for each image.")] = 1,
    as_json: options.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    method: OwnMethod = None,
    backbone: options.Backbone = None,
    assignments: options.Assignments = None,
    device: options.Device = None,
    skip_bad_images: options.SkipBadImages = False,
    unknown_share: Annotated[
        float | None, Option(metavar="SHARE", help=f"{_SHARE} Default: 0.05. Given, the table shows probabilities too.")
    ] = None,
) -> None:
    """Name the class of each image."""
    if as_json and as_csv:
        raise UserError("Choose one of --json and --csv.")
    share: dict[str, Any] = {} if unknown_share is None else {"unknown_share": unknown_share}
    output = sys.stdout
    with _opened(model_dir, method, backbone=backbone, settings=options.settings_from(assignments, device)) as model:
        predictions = model.predict(images, top_k=top_k, skip_bad_images=skip_bad_images, **share)
        if as_json:
            write_json(predictions, output)
        elif as_csv:
            write_csv(predictions, output)
        else:
            write_table(predictions, model.classes, output, with_probability=bool(share))


def evaluate(
    model_dir: ModelDir,
    images: Dataset,
    previous: Annotated[bool, Option("--previous", help="The model as it was before its last change.")] = False,
    unknown_share: UnknownShare = 0.05,
    as_json: options.AsJson = False,
    method: OwnMethod = None,
    backbone: options.Backbone = None,
    assignments: options.Assignments = None,
    device: options.Device = None,
    skip_bad_images: options.SkipBadImages = False,
) -> None:
    """Show the accuracy overall, by class and by lesson, and the commonest confusions."""
    with _opened(model_dir, method, backbone=backbone, settings=options.settings_from(assignments, device)) as model:
        found = model.evaluate(images, skip_bad_images=skip_bad_images, unknown_share=unknown_share, previous=previous)
    _say(str(found), asdict(found), as_json)


def calibrate(
    model_dir: ModelDir,
    images: Dataset,
    as_json: options.AsJson = False,
    method: OwnMethod = None,
    backbone: options.Backbone = None,
    assignments: options.Assignments = None,
    device: options.Device = None,
    skip_bad_images: options.SkipBadImages = False,
) -> None:
    """Calibrate the probabilities anew, on labelled images that were never taught."""
    with _opened(model_dir, method, backbone=backbone, settings=options.settings_from(assignments, device)) as model:
        model.calibrate(images, skip_bad_images=skip_bad_images)
    count = model.inspect().calibration_images
    _say(f"Calibrated on {count:,} image(s).", {"calibration_images": count}, as_json)


def inspect(model_dir: ModelDir, as_json: options.AsJson = False) -> None:
    """Show a model's classes, image counts, lessons, settings and size."""
    found = _folder(model_dir).inspect()
    _say(str(found), asdict(found), as_json)


def rename(
    model_dir: ModelDir,
    old_name: Annotated[str, Argument(metavar="CLASS")],
    new_name: Annotated[str, Argument(metavar="NEW_NAME")],
    as_json: options.AsJson = False,
) -> None:
    """Give a class another name."""
    model = _folder(model_dir)
    model.rename(old_name, new_name)
    _say(f"{old_name} is now {new_name}.", {"classes": model.classes}, as_json)


def forget(
    model_dir: ModelDir, class_name: Annotated[str, Argument(metavar="CLASS")], as_json: options.AsJson = False
) -> None:
    """Remove a class from the answers. What the adapter learned from it stays."""
    model = _folder(model_dir)
    model.forget(class_name)
    said = f"{class_name} is no longer an answer. What the adapter and the statistics learned from it stays."
    _say(said, {"forgotten": class_name, "classes": model.classes, "note": said}, as_json)


def undo(model_dir: ModelDir, as_json: options.AsJson = False) -> None:
    """Take back the last lesson, renaming, forgetting or calibration."""
    model = _folder(model_dir)
    change = model.undo()
    _say(f"Undone: {change}", {"undone": change, "classes": model.classes}, as_json)


def export(
    model_dir: ModelDir,
    file: Annotated[Path, Argument(metavar="FILE.onnx")],
    unknown_share: UnknownShare = 0.05,
    as_json: options.AsJson = False,
    method: OwnMethod = None,
    backbone: options.Backbone = None,
) -> None:
    """Write the whole classifier as one ONNX file."""
    with _opened(model_dir, method, backbone=backbone) as model:
        model.export(file, unknown_share=unknown_share)
    size = file.expanduser().stat().st_size
    _say(f"Wrote {file}, {size_text(size)}.", {"file": str(file), "bytes": size, "classes": model.classes}, as_json)


@contextmanager
def _opened(folder: Path, method: str | None, **given: Any) -> Iterator["Model"]:
    from acmap.model.model import Model

    with redirect_stdout(sys.stderr):  # A user's method may print.
        yield Model(folder, method=method, **given)


def _folder(path: Path) -> "ModelFolder":
    from acmap.model.folder import ModelFolder

    return ModelFolder(path)


def _say(text: str, facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        options.print_json(facts)
    else:
        print(text)
