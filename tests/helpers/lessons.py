"""Lessons for a lasting model, and its answers."""

from pathlib import Path

from tiny import write_classes

LESSONS = [["ant", "bee", "cat"], ["=dog", "élan"], ["fox"]]


def lesson(number):
    return write_classes(Path(f"lesson{number}"), LESSONS[number], 6, first_label=10 * number)


def answers(model, images):
    return [prediction.top for prediction in model.predict(images, top_k=9)]
