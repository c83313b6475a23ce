"""From scores to probabilities and to "unknown". Only sums over the held-out images are kept."""

from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

_LOG_TEMPERATURES = np.linspace(-12, 12, 97)  # wide enough for cosines and for squared distances
_QUANTILES = 200


class Calibration(BaseModel):
    """Images that were scored among few classes say little about many, so each weighs the square of that number."""

    images: Annotated[int, Field(ge=1)]
    weight: Annotated[float, Field(gt=0)]
    accuracy: float
    confidences: Annotated[list[float], Field(min_length=97, max_length=97)]  # the mean top probability, by temperature
    top_scores: Annotated[list[float], Field(min_length=1)]  # evenly spaced quantiles

    @classmethod
    def of(cls, scores: Tensor, labels: Tensor) -> "Calibration":
        images, classes = scores.shape
        confidences = [float(_softmax(scores, each).amax(1).mean()) for each in np.exp(_LOG_TEMPERATURES)]
        return cls(
            images=images,
            weight=images * classes**2,
            accuracy=float((scores.argmax(1) == labels).double().mean()),
            confidences=confidences,
            top_scores=_quantiles(scores.amax(1).tolist(), [1.0] * images),
        )

    def joined(self, other: "Calibration") -> "Calibration":
        both, weights = (self, other), (self.weight, other.weight)
        top_scores = [score for each in both for score in each.top_scores]
        score_weights = [each.weight / len(each.top_scores) for each in both for _ in each.top_scores]
        return Calibration(
            images=self.images + other.images,
            weight=sum(weights),
            accuracy=float(np.average([each.accuracy for each in both], weights=weights)),
            confidences=np.average([each.confidences for each in both], axis=0, weights=weights).tolist(),
            top_scores=_quantiles(top_scores, score_weights),
        )

    @property
    def temperature(self) -> float:
        """That at which the mean top probability is the accuracy."""
        accuracy = (self.accuracy * self.images + 1) / (self.images + 2)  # A few right answers prove no certainty.
        return float(np.exp(np.interp(accuracy, self.confidences[::-1], _LOG_TEMPERATURES[::-1])))

    def probabilities(self, scores: Tensor) -> Tensor:
        return _softmax(scores, self.temperature)

    def least_known_score(self, unknown_share: float) -> float:
        """That share of the known classes' images has a lower top score."""
        return float(np.quantile(self.top_scores, unknown_share, method="hazen")) if unknown_share else -np.inf


def calibration_error(probabilities: Tensor, is_right: Tensor, bins: int = 15) -> float:
    """The expected calibration error of the answers' probabilities, in bins of equal width."""
    bin_of = (probabilities * bins).long().clamp(max=bins - 1)
    return float(bin_of.bincount(probabilities - is_right.double()).abs().sum()) / len(is_right)


def _softmax(scores: Tensor, temperature: float) -> Tensor:
    return torch.softmax(scores.double() / temperature, dim=1)


def _quantiles(values: list[float], weights: list[float]) -> list[float]:
    order = np.argsort(values)
    shares = np.array(weights)[order] / sum(weights)
    places = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return [float(each) for each in np.interp(places, shares.cumsum() - shares / 2, np.array(values)[order])]
