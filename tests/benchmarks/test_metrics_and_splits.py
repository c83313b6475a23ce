from contextlib import suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from acmap import UserError
from acmap.benchmarks import metrics
from acmap.datasets.images import Dataset, FileSample
from acmap.datasets.splits import Split, class_order
from acmap.datasets.tasks import Selection, make_tasks


def dataset_of(classes, images=3):
    samples = [[FileSample("", f"{c}:{i}") for i in range(images)] for c in range(classes)]
    return Dataset("made-up", [str(c) for c in range(classes)], samples, samples)


def test_the_fields_class_order():
    assert class_order(100, 1993, shuffle=True)[:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]


@given(st.integers(1, 60), st.integers(0, 60), st.integers(1, 60), st.integers(0, 2**32 - 1))
def test_every_split_covers_each_class_once(classes, base, increment, seed):
    split = Split(base, increment)
    if (base or increment) > classes:
        with pytest.raises(UserError, match="smaller split"):
            make_tasks(dataset_of(classes), split, seed, Selection())
        return
    tasks = make_tasks(dataset_of(classes), split, seed, Selection())
    assert sorted(int(name) for task in tasks for name in task.classes) == list(range(classes))
    assert len(tasks[0].classes) == (base or increment)
    assert all(len(task.classes) == increment for task in tasks[1:-1])
    for task in tasks:
        assert task.first_class == sum(len(earlier.classes) for earlier in tasks[: task.index])
        owners = [sample.digest.partition(":")[0] for sample in task.train.images.samples]
        assert owners == [task.classes[label] for label in task.train.labels]


@pytest.mark.parametrize(
    ("split", "classes", "sizes"),
    [("B0-Inc5", 23, [5, 5, 5, 5, 3]), ("B50 Inc10", 70, [50, 10, 10]), ("B7 Inc3", 14, [7, 3, 3, 1])],
)
def test_task_sizes(split, classes, sizes):
    assert Split.parse(split).task_sizes(classes) == sizes


@pytest.mark.parametrize("text", ["B0 Inc5", "b0-inc5", "B-0 Inc-5", "b0_inc5", " B0–Inc5 "])
def test_spellings_of_a_split(text):
    assert Split.parse(text) == Split(0, 5)


@given(st.text() | st.from_regex(r"[bB].?[0-9٣]{0,9}.?[iI]nc.?[0-9]{0,9}", fullmatch=True))
def test_any_text_is_a_split_or_a_clear_error(text):
    with suppress(UserError):
        split = Split.parse(text)
        assert Split.parse(str(split)) == split and split.increment > 0


def test_a_subset_is_the_same_for_every_seed():
    def chosen(seed):
        tasks = make_tasks(dataset_of(6, 10), Split(0, 2), seed, Selection(train_per_class=3))
        return {sample.digest for task in tasks for sample in task.train.images.samples}

    assert chosen(1) == chosen(2) and len(chosen(1)) == 18


def test_top_k_with_ties():
    scores = torch.tensor([[9.0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5], [7, 7, 0, 0, 0, 0], [1, 2, 3, 4, 5, 6]])
    ranks = metrics.ranks(scores, torch.tensor([0, 1, 1, 0]))
    assert ranks.tolist() == [0, 4, 1, 5]
    assert (metrics.accuracy(ranks), metrics.accuracy(ranks, 5), metrics.accuracy(ranks[:0])) == (25, 75, None)


def test_forgetting_and_average_against_a_hand_computed_matrix():
    matrix = [[90], [95, 80], [70, 60, 100], [65, 85, 90, 50]]
    assert metrics.forgetting(matrix) == pytest.approx(((95 - 65) + (80 - 85) + (100 - 90)) / 3)
    assert metrics.forgetting([[None], [None, 80], [None, 60, 1]]) == 20
    assert metrics.forgetting([[90]]) is None
    assert metrics.average([None, 90, 60]) == 75
