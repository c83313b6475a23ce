"""How good a model is on labelled images."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from acmap.datasets.images import Images
from acmap.model.calibration import calibration_error
from acmap.model.lessons import Lesson
from acmap.model.scorer import Scorer
from acmap.support.errors import UserError
from acmap.support.names import some_of

_MOST_CONFUSIONS = 10


@dataclass(frozen=True)
class Accuracy:
    images: int
    accuracy: float | None  # in percent


@dataclass(frozen=True)
class Confusion:
    true: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Evaluation:
    """The accuracies are over the images of the model's classes. The last three need a calibration."""

    images: int
    accuracy: float
    by_class: dict[str, Accuracy]
    by_lesson: list[Accuracy]  # on the classes that each lesson had
    confusions: list[Confusion]
    untaught_classes: dict[str, int]  # the images of each class that the model does not know
    calibration_error: float | None = None
    known_called_unknown: float | None = None  # in percent, as is the next
    untaught_called_unknown: float | None = None

    def __str__(self) -> str:
        lessons = {f"lesson {number}": each for number, each in enumerate(self.by_lesson, 1)}
        lines = [f"Accuracy: {self.accuracy:.2f}% of {self.images:,} images"]
        for rows in (lessons, self.by_class):
            lines += [
                "",
                "accuracy  images",
                *(f"{_percent(a.accuracy):>8} {a.images:>7,}  {n}" for n, a in rows.items()),
            ]
        if self.confusions:
            lines += [
                "",
                "Commonest confusions:",
                *(f"{c.images:>8,}  {c.true}, taken for {c.predicted}" for c in self.confusions),
            ]
        lines.append("")
        if self.calibration_error is not None:
            lines.append(f"Expected calibration error: {self.calibration_error:.3f}")
            lines.append(f"Called unknown: {_percent(self.known_called_unknown)} of these images")
        if self.untaught_classes:
            count, names = sum(self.untaught_classes.values()), some_of(list(self.untaught_classes))
            lines.append(f"Not counted: {count:,} images of classes that it does not know ({names})")
        if self.untaught_called_unknown is not None:
            lines.append(f"Called unknown: {_percent(self.untaught_called_unknown)} of those")
        return "\n".join(lines).rstrip()


class Sorted(NamedTuple):
    known: Lesson  # under the model's spelling of each name
    untaught: Lesson


def sort_classes(images: Lesson, scorer: Scorer) -> Sorted:
    known: Lesson = {}
    untaught: Lesson = {}
    for name, samples in images.items():
        if samples and (own := scorer.description.spelled_like(name)):
            known.setdefault(own, []).extend(samples)
        elif samples:
            untaught[name] = samples
    if not known:
        raise UserError(f"The model knows none of {some_of(list(images), 5)}. It has {some_of(scorer.classes, 5)}.")
    return Sorted(known, untaught)


def evaluate(scorer: Scorer, images: Lesson, unknown_share: float) -> Evaluation:
    known, untaught = sort_classes(images, scorer)
    scores, labels = scorer.scores_and_labels(known)
    names, predicted = scorer.classes, scores.argmax(1)
    pairs = Counter(
        (names[true], names[answer]) for true, answer in zip(labels.tolist(), predicted.tolist(), strict=True)
    )

    def accuracy_on(classes: list[str]) -> Accuracy:
        count, right = sum(len(known.get(name, ())) for name in classes), sum(pairs[name, name] for name in classes)
        return Accuracy(count, 100 * right / count if count else None)

    mistakes = [Confusion(true, answer, count) for (true, answer), count in pairs.most_common() if true != answer]
    figures: dict[str, float] = {}
    if calibration := scorer.description.calibration:
        least = calibration.least_known_score(unknown_share)
        figures["calibration_error"] = calibration_error(calibration.probabilities(scores).amax(1), predicted == labels)
        figures["known_called_unknown"] = 100 * float((scores.amax(1) < least).double().mean())
        if untaught:
            others = scorer.scores(Images(sample for samples in untaught.values() for sample in samples))
            figures["untaught_called_unknown"] = 100 * float((others.amax(1) < least).double().mean())
    return Evaluation(
        images=len(labels),
        accuracy=accuracy_on(names).accuracy or 0.0,
        by_class={name: accuracy_on([name]) for name in names},
        by_lesson=[accuracy_on(list(lesson)) for lesson in scorer.description.lessons],
        confusions=mistakes[:_MOST_CONFUSIONS],
        untaught_classes={name: len(samples) for name, samples in untaught.items()},
        **figures,
    )


def _percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}%"
