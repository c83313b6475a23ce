from pathlib import Path

import pytest
from lessons import lesson
from tiny import SETTINGS, write_classes

from acmap import Model


@pytest.fixture
def questions():
    return write_classes(Path("questions"), ["a", "b", "c"], 3, first_number=50)


@pytest.fixture
def model(backbone):
    taught = Model("model", backbone=backbone, settings=SETTINGS)
    taught.learn(lesson(0))
    return taught
