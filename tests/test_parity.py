"""The real methods and trainer against what the authors' code returns (data/parity.safetensors)."""

from itertools import repeat
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tiny import make_engine, make_method, make_vit

from acmap.datasets.images import FileSample, Images
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.settings import Recipe
from acmap.engine.task import Task
from acmap.engine.training import TrainingHead

PARITY = load_file(Path(__file__).parent / "data" / "parity.safetensors")
TASK_CLASSES = [(0, 4), (4, 6), (6, 8), (8, 10), (10, 12)]
VARIANTS = {
    "simplecil": ("simplecil", {}),
    "aper": ("aper", {}),
    "ease": ("ease", {"alpha": 0.1}),
    "acmap": ("acmap", {"early_stop": None}),
    "acmap_no_mapping": ("acmap", {"early_stop": None, "centroid_mapping": False}),
    "acmap_stop3": ("acmap", {"early_stop": 3}),
}


def under(prefix):
    return {name.removeprefix(prefix): value for name, value in PARITY.items() if name.startswith(prefix)}


def adapter_under(prefix):
    return Adapter({name: value for name, value in under(prefix).items() if name.startswith("blocks.")})


def assert_matches(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.fixture
def engine():
    vit = make_vit()
    vit.load_state_dict(under("backbone."))
    return make_engine(vit)


def as_files(split, folder):
    samples = []
    for number, pixels in enumerate(PARITY[f"{split}.images"]):
        path = folder / f"{split}{number}.png"
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(path)
        samples.append(FileSample(str(path), path.name))
    return Images(samples)


@pytest.mark.parametrize("variant", VARIANTS)
def test_scores_and_prototypes(variant, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "train", lambda task, *_: adapter_under(f"adapter.{task.index + 1}."))
    name, settings = VARIANTS[variant]
    method = make_method(name, engine, **settings)
    train, test, labels = as_files("train", tmp_path), as_files("test", tmp_path), PARITY["train.labels"].long()
    found = {}
    for index, (first, end) in enumerate(TASK_CLASSES):
        rows = ((labels >= first) & (labels < end)).nonzero()[:, 0]
        method.learn(Task(index, end - first, train[rows.tolist()], labels[rows] - first))
        found[f"scores.{index + 1}"] = method.score(test)
        found[f"prototypes.{index + 1}"] = method.prototypes.clone()
    expected = under(f"{variant}.")
    assert len(expected) >= len(TASK_CLASSES)
    for key, value in expected.items():
        assert_matches(found[key], value)


def test_every_expectation_in_the_file_is_checked():
    assert {name.split(".")[0] for name in PARITY} == {*VARIANTS, "backbone", "train", "test", "adapter", "fit"}


def test_trained_weights(engine):
    rows = PARITY["train.labels"] < TASK_CLASSES[0][1]
    batch = PARITY["train.images"][rows], PARITY["train.labels"][rows].long()
    head = TrainingHead(*PARITY["fit.start.head"].shape)
    head.weight.data.copy_(PARITY["fit.start.head"])
    recipe = Recipe(rank=4, epochs=10, lr=1.0, weight_decay=0.005, dropout=0, batch_size=len(batch[0]))

    adapter = engine.fit(adapter_under("fit.start."), head, repeat(batch), len(batch[0]), recipe)

    assert_matches({**adapter.weights, "head": head.weight.data, "sigma": head.sigma.data}, under("fit.end."))
