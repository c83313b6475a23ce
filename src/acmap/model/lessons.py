"""Teaching a model one lesson, and calibrating it on a rehearsal of that lesson."""

import torch

from acmap.datasets.images import Images, Sample
from acmap.datasets.sampling import hold_out
from acmap.datasets.tasks import Labelled
from acmap.engine.task import Task
from acmap.methods.base import teach
from acmap.model.calibration import Calibration
from acmap.model.description import Description, Row
from acmap.model.scorer import Scorer
from acmap.support.errors import UserError
from acmap.support.files import digest
from acmap.support.names import some_of
from acmap.support.terminal import log

Lesson = dict[str, list[Sample]]  # by class
_HELD_OUT_SHARE = 1 / 3
_MOST_CHECKED = 64


def without_repeats(lesson: Lesson, model: Description) -> Lesson:
    """Less the classes that were taught these very images before. A name that may or may not be new is refused."""
    for name in lesson:
        if (known := model.spelled_like(name)) not in (None, name):
            raise UserError(f"The model already knows {name} as {known}. Spell it so, or give it a name of its own.")
    taught = {(name, row.images_key) for earlier in model.lessons for name, row in earlier.items()}
    repeated = [name for name, samples in lesson.items() if (name, _images_key(samples)) in taught]
    if len(repeated) == len(lesson):
        raise UserError(f"The model already knows {some_of(repeated)}, from these very images.")
    if repeated:
        log.warning("Leaving out %s, which the model has learned from these very images.", some_of(repeated))
    return {name: samples for name, samples in lesson.items() if name not in repeated}


def taught(pupil: Scorer, lesson: Lesson) -> Scorer:
    """The pupil's method is changed in place, and must not be used again."""
    before, train = pupil.description, Labelled.from_classes(list(lesson.values()))
    ids, known = before.ids_for(list(lesson)), tuple(name in before.class_ids for name in lesson)
    teach(
        pupil.method, Task(len(before.tasks), len(lesson), train.images, torch.tensor(train.labels), tuple(ids), known)
    )
    rows = {
        name: Row(class_id=class_id, images=len(samples), images_key=_images_key(samples))
        for (name, samples), class_id in zip(lesson.items(), ids, strict=True)
    }
    return Scorer(pupil.method, before.with_lesson(rows))


def require_predicted(scorer: Scorer, lesson: Lesson) -> None:
    """A loss over a lesson's own classes learns nothing from a lone one, and some methods then never answer with it."""
    name, samples = next(iter(lesson.items()))
    is_new = scorer.description.row_names.count(name) == 1  # More images of a known class may be its hard ones.
    if len(lesson) > 1 or not is_new:
        return
    answers = scorer.scores(Images(samples[:_MOST_CHECKED])).argmax(1)
    if scorer.classes.index(name) not in answers:
        raise UserError(
            f"Taught alone, {name} is not predicted for any of its own images, so the model stays as it was. "
            "Teach it together with another class, or use a method such as simplecil or acmap-plus."
        )


def rehearsed(pupil: Scorer, lesson: Lesson) -> Calibration | None:
    """Teach the pupil most of the lesson, and score the rest. None if no class has an image to spare."""
    parts = {name: hold_out(samples, _HELD_OUT_SHARE) for name, samples in lesson.items()}
    held_out = {name: held for name, (held, _) in parts.items() if held}
    if not held_out:
        return None
    scorer = taught(pupil, {name: others for name, (_, others) in parts.items()})
    return Calibration.of(*scorer.scores_and_labels(held_out))


def _images_key(samples: list[Sample]) -> str:
    return digest(sorted(sample.digest for sample in samples))
