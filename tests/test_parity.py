"""The real methods and trainer against what the authors' code returns (data/parity.safetensors)."""

from itertools import repeat

import pytest
from parity import PARITY, adapter_under, as_files, assert_matches, parity_engine, parity_tasks, under
from tiny import make_method

from acmap.engine.settings import Recipe
from acmap.engine.training import TrainingHead

VARIANTS = {
    "simplecil": ("simplecil", {}),
    "aper": ("aper", {}),
    "ease": ("ease", {"alpha": 0.1}),
    "acmap": ("acmap", {"early_stop": None}),
    "acmap_no_mapping": ("acmap", {"early_stop": None, "centroid_mapping": False}),
    "acmap_stop3": ("acmap", {"early_stop": 3}),
}


@pytest.fixture
def engine():
    return parity_engine()


@pytest.mark.parametrize("variant", VARIANTS)
def test_scores_and_prototypes(variant, engine, tmp_path, monkeypatch):
    name, settings = VARIANTS[variant]
    method = make_method(name, engine, **settings)
    monkeypatch.setattr(method.bench, "train", lambda task, *_: adapter_under(f"adapter.{task.index + 1}."))
    tasks, test, found = parity_tasks(tmp_path), as_files("test", tmp_path), {}
    for index, task in enumerate(tasks):
        method.learn(task)
        found[f"scores.{index + 1}"] = method.score(test)
        found[f"prototypes.{index + 1}"] = method.prototypes.clone()
    expected = under(f"{variant}.")
    assert len(expected) >= len(tasks)
    for key, value in expected.items():
        assert_matches(found[key], value)


def test_every_expectation_in_the_file_is_checked():
    assert {name.split(".")[0] for name in PARITY} == {*VARIANTS, "backbone", "train", "test", "adapter", "fit"}


def test_trained_weights(engine):
    rows = PARITY["train.labels"] < len(PARITY["fit.start.head"])
    batch = PARITY["train.images"][rows], PARITY["train.labels"][rows].long()
    head = TrainingHead(*PARITY["fit.start.head"].shape)
    head.weight.data.copy_(PARITY["fit.start.head"])
    recipe = Recipe(rank=4, epochs=10, lr=1.0, weight_decay=0.005, dropout=0, batch_size=len(batch[0]))

    adapter = engine.fit(adapter_under("fit.start."), head, repeat(batch), len(batch[0]), recipe)

    assert_matches({**adapter.weights, "head": head.weight.data, "sigma": head.sigma.data}, under("fit.end."))
