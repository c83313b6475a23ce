"""A model's answers, a batch of pictures at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from PIL import Image

from acmap.datasets.transforms import stack
from acmap.engine.torch_engine import Engine
from acmap.model.scorer import Scorer
from acmap.support.errors import UserError

Named = tuple[str | None, Image.Image]  # a picture and its path


@dataclass(frozen=True)
class Prediction:
    """The last two are None if the model has no calibration."""

    path: str | None  # None for an image that was given in memory
    label: str
    score: float
    top: list[tuple[str, float]]  # the best classes with their scores, best first
    probability: float | None = None  # that the label is right, if the image is of a known class
    unknown: bool | None = None


def predictions(
    scorer: Scorer, engine: Engine, pictures: Iterator[Named], top_k: int, unknown_share: float
) -> Iterator[Prediction]:
    classes, calibration = scorer.classes, scorer.description.calibration
    least_known = calibration.least_known_score(unknown_share) if calibration else None
    for batch in _batches(((path, engine.framing.centre(picture)) for path, picture in pictures), engine.batch_size):
        scores = scorer.scores(stack([picture for _, picture in batch]))
        values, order = (part[:, :top_k].tolist() for part in scores.sort(dim=1, descending=True, stable=True))
        probabilities = calibration.probabilities(scores).amax(1).tolist() if calibration else [None] * len(batch)
        for (path, _), row, best, probability in zip(batch, values, order, probabilities, strict=True):
            top = [(classes[index], score) for index, score in zip(best, row, strict=True)]
            yield Prediction(path, *top[0], top, probability, None if least_known is None else row[0] < least_known)


def _batches(pictures: Iterator[Named], size: int) -> Iterator[list[Named]]:
    """The error that names unreadable images comes after the last readable one has been answered."""
    while True:
        batch: list[Named] = []
        try:
            batch.extend(islice(pictures, size))
        except UserError:
            if batch:
                yield batch
            raise
        if not batch:
            return
        yield batch
