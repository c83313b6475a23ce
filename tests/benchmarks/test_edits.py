"""An edit never gives an old number unannounced."""

import importlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import forked
import pytest
import torch
from commands import ROOT, run
from tiny import SETTINGS, make_method, tasks_of

import acmap
from acmap.benchmarks import runner
from acmap.engine.torch_engine import Engine
from acmap.methods import edits
from acmap.support.user_code import read_imported

CELL = """
import acmap

class Mine(acmap.ACMap):
    def score(self, images):
        return {sign} * super().score(images)
"""


def test_the_source_is_sealed():
    assert not edits.EDITED, "If no method's numbers change, or their versions are raised, run `nox -s seal`."


def test_all_that_cuts_a_dataset_into_tasks_is_sealed():
    imported = read_imported({"acmap.datasets.tasks": ROOT / "datasets/tasks.py"}, {}, lambda name, _: "acmap." in name)
    cutting = {name for name in imported if re.fullmatch(r"acmap\.datasets\.\w+", name)} - {"acmap.datasets.readers"}
    assert "acmap.datasets.scenarios" in cutting and cutting <= set(edits.source_digests())


@pytest.fixture
def run_it(shapes, backbone):
    return lambda method, **more: acmap.run(method, shapes, "B0-Inc4", backbone=backbone, settings=SETTINGS, **more)


def test_an_edit_of_acmaps_own_source_renames_and_marks_the_runs_that_use_it(shapes, backbone):
    copy = shutil.copytree(ROOT / "src" / "acmap", Path("clone/acmap").absolute())
    methods = ["acmap", "acmap-bank", "simplecil"]
    before = {name: run(shapes, backbone, "--out", "out", method=name, split="B0-Inc4").json for name in methods}
    suite = {
        "backbone": str(backbone),
        "datasets": str(shapes),
        "splits": "B0-Inc4",
        "methods": methods,
        "settings": SETTINGS,
    }
    results = f"acmap.sweep({suite}, out='out', report=False)"
    script = f"""
import json, pathlib, sys
sys.path.insert(0, {str(copy.parent)!r})
import acmap
pathlib.Path("after.json").write_text(json.dumps([each.model_dump() for each in {results}]))
"""

    def after_adding(file, line):
        with (copy / file).open("a") as source:
            source.write(line)
        environment = {**os.environ, "PYTHONPATH": str(copy.parent)}
        (process := forked.start(exec, script, {}, environment=environment)).join()
        assert process.exitcode == 0
        return {result["method"]["name"]: result for result in json.loads(Path("after.json").read_text())}

    after = after_adding("methods/acmap.py", "\n_score = ACMap.score\nACMap.score = lambda *given: -_score(*given)\n")
    assert [after[name]["id"] == before[name]["id"] for name in methods] == [False, False, True]
    assert after["acmap"]["final"] < 10 < before["acmap"]["final"] and after["acmap"]["label"] == "ACMap (L=10, edited)"
    assert after["acmap"]["method"]["edited"] == ["acmap.methods.acmap"]
    assert after["acmap"]["method"]["source"] != before["acmap"]["method"]["source"]
    after = after_adding("engine/torch_engine.py", "\nEngine.normalised = lambda self, pixels: 0.0 * pixels\n")
    assert after["simplecil"]["final"] == 12.5 < before["simplecil"]["final"]  # and so not from cached features


def test_an_edit_that_is_not_imported_yet_is_warned_of(run_it, monkeypatch, caplog):
    monkeypatch.setattr(edits, "source_digests", dict)
    monkeypatch.setattr("acmap.support.terminal.log.propagate", True)
    run_it("simplecil")
    assert "Restart Python" in caplog.text


def test_a_patched_built_in_method_runs_again(run_it, monkeypatch):
    before, score = run_it("acmap"), acmap.ACMap.score
    with monkeypatch.context() as patch:
        patch.setattr(acmap.ACMap, "score", lambda self, images: -score(self, images))
        patched = run_it("acmap")
    assert patched.final < 10 < before.final and "edited" in patched.label and run_it("acmap").id == before.id


def test_a_notebooks_class_runs_again_from_shared_work_and_only_its_last_attempt_shows(run_it, monkeypatch):
    exec(CELL.format(sign="SIGN[0]"), names := {"__name__": "__main__", "SIGN": [1]})
    good = [run_it(names["Mine"], seed=seed).final for seed in (1, 2)]
    assert [result.final for result in acmap.load_results("out/run")] == good
    monkeypatch.setattr(Engine, "optimise", lambda *_: 1 / 0)
    monkeypatch.setattr(Engine, "train", lambda *_: 1 / 0)
    names["SIGN"] = [-1]
    assert run_it(names["Mine"], seed=1).final < 10 < min(good) and len(acmap.load_results("out/run")) == 2
    exec(CELL.format(sign=1), names)
    assert [run_it(names["Mine"], seed=1).final] == [each.final for each in acmap.load_results("out/run")] == good[:1]


def test_a_notebooks_class_takes_no_checkpoint_of_an_earlier_attempt(run_it, monkeypatch):
    exec(CELL.format(sign="SIGN[0]"), names := {"__name__": "__main__", "SIGN": [-1]})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            runner, "_step", lambda method, seen, step=runner._step: 1 / 0 if seen[1:] else step(method, seen)
        )
        run_it(names["Mine"])
    names["SIGN"] = [1]
    assert run_it(names["Mine"]).average == run_it("acmap").average


def test_an_imported_class_is_reused_while_its_file_is_older_than_the_process(run_it, monkeypatch, tmp_path):
    Path("my_lab.py").write_text(CELL.format(sign=1))
    os.utime("my_lab.py", (1e9, 1e9))
    monkeypatch.syspath_prepend(tmp_path)
    mine = importlib.import_module("my_lab").Mine
    assert run_it(mine).planned_at == run_it(mine).planned_at
    Path("my_lab.py").touch()
    assert run_it(mine).planned_at < run_it(mine).planned_at
    del sys.modules["my_lab"]


def test_the_reuse_of_a_users_result_is_announced(shapes, backbone):
    Path("mine.py").write_text(CELL.format(sign=1))
    first, second = (run(shapes, backbone, method="mine.py:Mine").err for _ in range(2))
    assert "--force" not in first and "data file, an installed package" in second and "--force" in second
    assert "--force" not in run(shapes, backbone).err + run(shapes, backbone).err


class Counting(acmap.Learner):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def loss(self, vit, pixels, labels):
        self.seen += labels.tolist()
        return self.weight * vit(pixels).mean()

    def optimizer(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def cache_key(self):
        return "constant"


def test_training_that_changes_more_than_the_state_dict_is_not_cached(shapes):
    bench, task, learners = make_method("simplecil").bench, acmap.Task.of(tasks_of(shapes)[0]), [Counting(), Counting()]
    for learner in learners:
        bench.journal.fits = 0
        bench.fit(task, learner, acmap.Schedule(epochs=1))
    assert learners[0].seen == learners[1].seen != []


def test_cached_work_serves_another_machine_and_the_result_says_so(shapes, backbone, monkeypatch):
    first = run(shapes, backbone, "--cache-dir", "cache", "--out", "first", kernels="plain").json
    monkeypatch.setattr("acmap.benchmarks.session.describe_hardware", lambda _: "another")
    monkeypatch.setattr(Engine, "optimise", lambda *_: 1 / 0)
    second = run(shapes, backbone, "--cache-dir", "cache", "--out", "second", kernels="packed").json
    assert (first["environment"]["kernels"], second["environment"]["kernels"]) == ("plain", "packed")
    assert (
        second["environment"]["hardware"]
        == f"another, then cached work from {first['environment']['hardware']}, plain kernels"
    )
