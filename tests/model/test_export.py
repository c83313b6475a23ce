"""The whole classifier as one ONNX file."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from commands import ROOT, acmap, refusal
from lessons import lesson
from tiny import SETTINGS, picture

from acmap import Model

V1 = ROOT / "tests" / "data" / "v1"
UNCROPPED = {**SETTINGS, "lr": 0.01, "crop_ratio": 1}


def assert_serves_as_it_predicts(model, file):
    session = onnxruntime.InferenceSession(file)
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    margin = round(16 / about["crop_ratio"]) - 16
    pictures = [picture(label, 70, 16 + margin) for label in range(13)]
    pixels = np.stack([np.array(each)[margin // 2 :, margin // 2 :][:16, :16] for each in pictures])
    [scores] = session.run(["scores"], {"pixels": pixels.transpose(0, 3, 1, 2)})
    assert about["classes"] == model.classes
    for row, expected in zip(scores, model.predict(pictures, top_k=9), strict=True):
        assert dict(zip(model.classes, row, strict=True)) == pytest.approx(dict(expected.top), abs=1e-4)
        if "temperature" in about:
            odds = np.exp((row - row.max()) / about["temperature"])
            assert 1 / odds.sum() == pytest.approx(expected.probability, abs=1e-3)
            assert (row.max() < about["unknown_below"]) == expected.unknown


@pytest.mark.parametrize("name", ["simplecil", "acmap-plus", "acmap-max"])
def test_the_file_has_known_renamed_and_forgotten_classes_as_the_model_does(backbone, name):
    model = Model("model", method=name, backbone=backbone, settings=UNCROPPED)
    model.learn(lesson(0))
    model.learn({"bee": [picture(1, n) for n in range(6, 12)], "dog": [picture(10, n) for n in range(6)]})
    model.rename("ant", 'fourmi "ailée"')
    model.forget("cat")
    assert acmap("export", "model", "served/model.onnx", "--json").json["classes"] == model.classes
    assert [path.name for path in Path("served").iterdir()] == ["model.onnx"]
    assert_serves_as_it_predicts(model, "served/model.onnx")


def test_a_released_model_is_exported():
    model = Model(shutil.copytree(V1 / "models" / "acmap", "old"), backbone=V1 / "backbone")
    model.export("old.onnx")
    assert_serves_as_it_predicts(model, "old.onnx")


def test_a_method_that_cannot_be_exported_says_why_and_leaves_the_earlier_file(backbone):
    model = Model("model", method="mos", backbone=backbone, settings=UNCROPPED)
    model.learn(lesson(0), calibrate=False)
    model.learn(lesson(1), calibrate=False)
    Path("model.onnx").write_text("earlier")
    assert "choose their own adapters" in refusal("export", "model", "model.onnx")
    assert Path("model.onnx").read_text() == "earlier" and ".onnx" in refusal("export", "model", "model/model.json")
