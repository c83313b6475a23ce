"""Files that a release has stored. They must open in every later one, so never edit or regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
from commands import acmap, numbers_in, work_here
from tiny import write_classes

from acmap import Model
from acmap.benchmarks import runner
from acmap.benchmarks.jobs import Job, Progress
from acmap.benchmarks.results import Analysis, Result
from acmap.engine import training
from acmap.engine.cache_folder import cached_files
from acmap.support.documents import read_stored
from acmap.support.tensor_files import read_tensors

V1, V2, V3 = (Path(__file__).parent / "data" / name for name in ("v1", "v2", "v3"))
MODELS = {
    samples / "models" / name: scores
    for samples in (V1, V2, V3)
    for name, scores in json.loads((samples / "predictions.json").read_text()).items()
}


@pytest.mark.parametrize(
    ("kind", "folder", "counts"),
    [
        (Result, "runs", [1, 5, 4]),
        (Analysis, "analyses", [3, 1, 1]),
        (Job, "plan", [1, 1, 1]),
        (Progress, "progress", [5, 6, 5]),
    ],
)
def test_documents_open_whole(kind, folder, counts):
    versions = [list((samples / "out" / folder).glob("*.json")) for samples in (V1, V2, V3)]
    assert list(map(len, versions)) == counts
    for path in (path for paths in versions for path in paths):
        assert read_stored(kind, path).model_dump(mode="json") == json.loads(path.read_text())


def test_a_checkpoint_of_version_1_opens():
    _, about = read_tensors(min(V1.glob("out/checkpoints/*")))
    assert len(about["tasks"]) == 1


def test_a_cache_of_version_1_counts_toward_the_bound_and_is_cleared():
    """A cache is never migrated, but its files must not stay on the disk for good."""
    cache = shutil.copytree(V1 / "out", Path("out")) / "cache"
    [unit] = cache.rglob("*.safetensors")
    assert [file.path for file in cached_files(cache)] == [unit]
    assert acmap("cache", "out", "--clear").code == 0 and not unit.exists()


def test_an_output_folder_gives_a_status_and_a_report():
    shutil.copytree(V1 / "out", "out")
    assert acmap("status", "out").out.endswith("4 done, 1 failed\n")
    assert acmap("report", "out").code == 0 and len(list(Path("out/report/figures").glob("*.png"))) == 6


def test_a_folder_of_version_2_is_finished_and_its_checkpoints_resume(monkeypatch):
    shutil.copytree(V2, ".", dirs_exist_ok=True)
    shutil.copytree(V1 / "backbone", "backbone")
    shutil.copy(V1 / "pinned" / "shapes.zip", ".")
    assert acmap("sweep", "suite.toml", "--out", "out", "--json").json["jobs"] == 0
    assert "best.toml" in {path.name for path in Path("out/report").iterdir()}
    shutil.copytree("checkpoints", "resumed/checkpoints")
    step, steps = runner._step, []
    monkeypatch.setattr(runner, "_step", lambda method, seen: steps.append(len(seen)) or step(method, seen))
    work_here("suite.toml", "resumed")
    assert steps == [3, 4] * 5 and numbers_in("resumed") == numbers_in("out")


def test_a_folder_of_version_3_is_finished_and_its_trainings_resume(monkeypatch):
    shutil.copytree(V3, ".", dirs_exist_ok=True)
    shutil.copytree(V1 / "backbone", "backbone")
    shutil.copy(V1 / "pinned" / "shapes.zip", ".")
    assert acmap("sweep", "suite.toml", "--out", "out", "--no-report", "--json").json["jobs"] == 0
    run_epoch, epochs = training._run_epoch, []
    monkeypatch.setattr(training, "_run_epoch", lambda s, *rest: epochs.append(len(s.loss_sums)) or run_epoch(s, *rest))
    work_here("suite.toml", "killed")
    assert epochs[:12] == [1, 0, 1] * 4 and numbers_in("killed") == numbers_in("out")


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_models_predict_as_they_did_and_learn_on(path):
    model = Model(shutil.copytree(path, path.name), backbone=V1 / "backbone")
    [prediction] = model.predict(V1 / "picture.png", top_k=9)
    assert dict(prediction.top) == pytest.approx(MODELS[path], abs=1e-3, rel=1e-3)
    model.learn(write_classes(Path("more"), ["new", "newer"], 2))
    assert len(model.classes) == len(prediction.top) + 2
