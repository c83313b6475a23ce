"""Files that a release has stored. They must open in every later one, so never edit or regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
from commands import acmap
from tiny import write_classes

from acmap import Model
from acmap.benchmarks.jobs import Job, Progress
from acmap.benchmarks.results import Analysis, Result
from acmap.support.documents import read_stored
from acmap.support.tensor_files import read_tensors

V1 = Path(__file__).parent / "data" / "v1"
PREDICTIONS = json.loads((V1 / "predictions.json").read_text())


@pytest.mark.parametrize(
    ("kind", "folder", "count"),
    [(Result, "runs", 1), (Analysis, "analyses", 3), (Job, "plan", 1), (Progress, "progress", 5)],
)
def test_documents_open_whole(kind, folder, count):
    paths = list((V1 / "out" / folder).glob("*.json"))
    assert len(paths) == count
    for path in paths:
        assert read_stored(kind, path).model_dump(mode="json") == json.loads(path.read_text())


def test_checkpoints_and_cached_units_open():
    checkpoint, unit = (
        read_tensors(next(V1.glob(f"out/{name}/**/*.safetensors"))) for name in ("checkpoints", "cache")
    )
    assert len(checkpoint[1]["tasks"]) == 1 and unit[0]["means"].shape == (2, 24)


def test_an_output_folder_gives_a_status_and_a_report():
    shutil.copytree(V1 / "out", "out")
    assert acmap("status", "out").out.endswith("4 done, 1 failed\n")
    assert acmap("report", "out").code == 0 and len(list(Path("out/report/figures").glob("*.png"))) == 6


@pytest.mark.parametrize("name", PREDICTIONS)
def test_models_predict_as_they_did_and_learn_on(name):
    model = Model(shutil.copytree(V1 / "models" / name, name), backbone=V1 / "backbone")
    [prediction] = model.predict(V1 / "picture.png", top_k=9)
    assert dict(prediction.top) == pytest.approx(PREDICTIONS[name], abs=1e-3, rel=1e-3)
    model.learn(write_classes(Path("more"), ["new"], 2))
    assert len(model.classes) == len(prediction.top) + 1
