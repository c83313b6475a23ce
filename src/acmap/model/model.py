"""A classifier that lives in a folder and can be taught more at any time."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from acmap.datasets.readers.pictures import Pictures, read_pictures, training_classes
from acmap.datasets.sources import labelled_images
from acmap.methods.base import Method
from acmap.model import lessons, storage
from acmap.model.calibration import Calibration
from acmap.model.configuration import Configuration
from acmap.model.description import Description
from acmap.model.evaluation import Evaluation, evaluate, sort_classes
from acmap.model.export import export_onnx
from acmap.model.folder import ModelFolder
from acmap.model.prediction import Prediction as Prediction
from acmap.model.prediction import predictions
from acmap.model.scorer import Scorer
from acmap.support.arguments import checked_arguments
from acmap.support.errors import UserError
from acmap.support.names import some_of
from acmap.support.terminal import log, say_once
from acmap.support.user_code import code_of

Labelled = str | PathLike[str] | Mapping[str, Pictures]
UNKNOWN_SHARE = 0.05


class Model(ModelFolder):
    """Opens the model in `folder`, or prepares a new one, which the first `learn` writes there.

    `method`, `backbone`, `seed` and `settings` describe a new model. An existing one knows its own; give `backbone`
    if its weights have moved, and `method` if that is a class in your own file.
    """

    @checked_arguments
    def __init__(
        self,
        folder: str | PathLike[str],
        *,
        method: str | type[Method] | None = None,
        backbone: str | PathLike[str] | None = None,
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(folder)
        self._made = Configuration(self._folder, self._stored, method, backbone, seed, settings or {})
        self._loaded: Scorer | None = None

    @checked_arguments
    def learn(self, images: Labelled, *, skip_bad_images: bool = False, calibrate: bool = True) -> list[str]:
        """Learn new classes and more images of known ones as one lesson, save the model, and return their names.

        `images` is a folder or archive of class folders, or maps each class name to paths, PIL images or tensors.
        To `calibrate`, a copy of the model first learns two thirds of them, and is scored on the others.
        """
        reading = training_classes(images, skip_bad_images=skip_bad_images, reading=self._made.reading)
        with reading as lesson, _naming_memory():
            engine = self._made.engine  # Before the folder is made, so that bad weights leave nothing behind.
            with self._changing():
                before = self._made.describe(self._stored)
                lesson = lessons.without_repeats(lesson, before)
                if calibrate and (rehearsal := lessons.rehearsed(self._load(before), lesson)):
                    before.calibration = before.calibration.joined(rehearsal) if before.calibration else rehearsal
                after = lessons.taught(self._load(before), lesson)
                lessons.require_predicted(after, lesson)
                adapter = after.method.sole_adapter()
                with code_of(type(after.method)):
                    state = after.method.state()
                description = self._successor(after.description, f"learn {some_of(list(lesson))}")
                export = partial(engine.export, adapter) if adapter else None
                self._stored = storage.write_model(self._folder, description, state, export)
                self._loaded = Scorer(after.method, self._stored)
        return list(lesson)

    @checked_arguments
    def predict(
        self, images: Pictures, *, top_k: int = 1, skip_bad_images: bool = False, unknown_share: float = UNKNOWN_SHARE
    ) -> Iterator[Prediction]:
        """One prediction for each image, lazily. Unreadable images are named in an error after the last of them.

        `images` is a file, folder, archive, PIL image or tensor, or any iterable of those. A tensor is
        (channels, height, width) or a batch of such, as uint8 or as floats from 0 to 1. `unknown_share` of the
        known classes' images may be called unknown.
        """
        self._check_calibration(unknown_share)
        if top_k < 1:
            raise UserError("top_k must be at least 1.")
        pictures = read_pictures(images, skip_bad_images=skip_bad_images)
        return predictions(self._scorer(), self._made.engine, pictures, top_k, unknown_share)

    @checked_arguments
    def evaluate(
        self,
        images: Labelled,
        *,
        skip_bad_images: bool = False,
        unknown_share: float = UNKNOWN_SHARE,
        previous: bool = False,
    ) -> Evaluation:
        """On a dataset's test split, or on all its images if it has none. `previous` is the model after `undo`."""
        self._check_calibration(unknown_share)
        with labelled_images(images, self._made.reading, skip_bad_images=skip_bad_images) as classes:
            return evaluate(self._load(self._previous()) if previous else self._scorer(), classes, unknown_share)

    @checked_arguments
    def calibrate(self, images: Labelled, *, skip_bad_images: bool = False) -> None:
        """Replace the calibration with one on these images, which it must never have been taught."""
        with labelled_images(images, self._made.reading, skip_bad_images=skip_bad_images) as classes:
            scorer = self._scorer()
            calibration = Calibration.of(*scorer.scores_and_labels(sort_classes(classes, scorer).known))
        self._edit("calibrate", lambda model: model.model_copy(update={"calibration": calibration}))

    @checked_arguments
    def export(self, file: str | PathLike[str], *, unknown_share: float = UNKNOWN_SHARE) -> None:
        """Write the whole classifier as ONNX, from framed uint8 `pixels` to `scores`."""
        self._check_calibration(unknown_share)
        export_onnx(self._folder, self._existing(), self._made, Path(file).expanduser(), unknown_share)

    def _load(self, description: Description) -> Scorer:
        return Scorer.load(self._folder, description, self._made)

    def _scorer(self) -> Scorer:
        while True:
            latest = self._latest()
            if self._loaded and self._loaded.description.state_file == latest.state_file:
                return Scorer(self._loaded.method, latest)
            try:
                self._loaded = self._load(latest)
            except UserError:  # A change that has just ended may have removed this state.
                if self._latest() == latest:
                    raise

    def _check_calibration(self, unknown_share: float) -> None:
        if not 0 <= unknown_share < 1:
            raise UserError(f"unknown_share must be from 0 to below 1, not {unknown_share}. For 5%, write 0.05.")
        if (calibration := self._latest().calibration) is None:
            absent = f"{self._folder} has no calibration, so it gives no probability and calls nothing unknown."
            say_once(logging.WARNING, f"{absent} `acmap calibrate` adds one.")
        elif 0 < unknown_share * calibration.images < 1:
            log.warning("It was calibrated on only %d image(s), so more may be called unknown.", calibration.images)


@contextmanager
def _naming_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        says_so = re.search("out of memory|can't allocate memory|bad_alloc|Cannot allocate", str(error))
        if not (isinstance(error, MemoryError) or says_so):
            raise
        way_out = "Try a smaller batch_size, image_size or backbone; for RanPAC, a smaller projection."
        raise UserError(f"There is too little memory for this lesson. The model is as it was. {way_out}") from None
