"""acmap from Python, and what a result shows of a run."""

import logging
import os
import signal
import subprocess
import sys
import traceback
from collections import Counter
from pathlib import Path

import pytest
import torch
from commands import ROOT, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import SETTINGS, tasks_of, trained
from user_methods import UserFile

import acmap

CELL = """
from acmap.methods.simplecil import SimpleCIL

def signed(scores):
    return SIGN * scores

class Mine(SimpleCIL):
    def score(self, images):
        return signed(super().score(images))
"""


@pytest.fixture
def run_it(shapes, backbone):
    return lambda method, **more: acmap.run(
        method, shapes, "B0-Inc2", backbone=backbone, **{"settings": SETTINGS, **more}
    )


def notebook(sign):
    exec(CELL, names := {"__name__": "__main__", "SIGN": sign})
    return names["Mine"]


def test_run_gives_what_the_command_gives(shapes, backbone, run_it):
    result, printed = run_it("acmap", out="python"), run(shapes, backbone).json
    assert (result.id, result.final) == (printed["id"], printed["final"]) and run_it(acmap.ACMap).id == result.id


MISTAKES = [
    lambda: acmap.run("simplecil", "digits", 2),
    lambda: acmap.run(["simplecil"], "digits", "B0-Inc2"),
    lambda: acmap.run("simplecil", "digits", "B0-Inc2", backbone=torch.nn.Identity()),
    lambda: acmap.sweep("quick", settings=["epochs=1"]),
    lambda: acmap.reproduce(60),
    lambda: acmap.reproduce("1h", methods="simplecil"),
    lambda: acmap.load_results(["out"]),
    lambda: acmap.Model("model", seed="1"),
    lambda: acmap.Model("model").learn(["cats", "dogs"]),
    lambda: acmap.check_method(None),
]


@pytest.mark.parametrize("call", MISTAKES)
def test_an_argument_of_the_wrong_kind_is_a_user_error(call):
    with pytest.raises(acmap.UserError, match=r"must be|separate arguments|A lesson is"):
        call()


def test_its_exception_is_raised_with_its_traceback(run_it):
    with pytest.raises(TypeError) as raised:
        run_it(notebook(None))
    assert traceback.extract_tb(raised.value.__traceback__)[-1].name == "signed"


def test_pdb_opens_at_the_failure(shapes, backbone, tmp_path, monkeypatch):
    frames = []
    monkeypatch.setattr("pdb.post_mortem", lambda where: frames.extend(traceback.extract_tb(where)))
    assert run(shapes, backbone, "--pdb", method=UserFile(tmp_path)["Raises"]).code == 1
    assert (Path(frames[-1].filename).name, frames[-1].name) == ("mine.py", "learn")


def test_a_sweep_of_a_mapping_gives_a_frame_and_a_report(shapes, backbone, run_it):
    run_it("ease", out="out/sweep")
    methods = [notebook(1), notebook(None), {"name": "aper", "grid": {"rank": range(2, 4)}}]
    suite = {"backbone": backbone, "datasets": [shapes], "splits": "B0-Inc4", "seeds": [1, 2], "methods": methods}
    results = acmap.sweep(suite, settings=SETTINGS)
    frame = results.to_frame()
    assert list(frame.columns[:6]) == ["method", "dataset", "split", "seed", "average", "final"]
    assert Counter(frame["method"]) == {"aper": 4, "Mine": 2} and sorted(frame["rank"].dropna()) == [2, 2, 3, 3]
    assert set(frame["image_size"]) == {16} and "TypeError" in next(iter(results.missing.values()))
    assert "APER [rank=2]" in results.report("paper").read_text() and len(acmap.load_results("out/sweep")) == 7


def test_the_frame_has_a_setting_that_is_no_part_of_the_name(shapes, backbone):
    methods = [{"name": "ease", "grid": {"head": ["cosine", "whitened-cosine"]}}]
    suite = {"backbone": backbone, "datasets": [shapes], "splits": "B0-Inc4", "seeds": [1], "methods": methods}
    frame = acmap.sweep(suite, settings=SETTINGS, report=False).to_frame()
    assert sorted(frame["head"]) == ["cosine", "whitened-cosine"]


def test_listing_the_methods_needs_no_peft():
    script = "import sys; sys.modules['peft'] = None; import acmap.methods.registry"
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


def test_loading_results_needs_no_torch():
    script = (
        "import sys, acmap; sys.modules['torch'] = None; print(acmap.load_results(sys.argv[1]).to_frame().shape[0])"
    )
    done = subprocess.run([sys.executable, "-P", "-c", script, ROOT / "tests/data/v1/pinned/out"], capture_output=True)
    assert done.stdout == b"7\n", done.stderr


def test_the_library_changes_no_state_of_the_process(run_it):
    def state():
        flags = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32, torch.get_num_threads()
        others = list(sys.path), dict(os.environ), signal.getsignal(signal.SIGUSR1), list(logging.root.handlers)
        return flags, others, torch.get_rng_state().tolist(), torch.is_grad_enabled()

    before = state()
    run_it(f"{ROOT}/examples/distilled.py:Distilled")
    assert state() == before


def test_a_result_keeps_losses_logged_values_and_mistakes(shapes, run_it):
    source = f"{ROOT}/examples/distilled.py:Distilled"
    result = run_it(source, settings={**SETTINGS, "crop_ratio": 1, "normalize": False, "epochs": 3, "lr": 0.01})
    method, tasks = trained(source, tasks_of(shapes), epochs=3, lr=0.01), tasks_of(shapes)
    assert (
        result.tasks[-1].losses == pytest.approx(method.bench.journal.losses, rel=1e-3)
        and len(result.tasks[0].losses) == 3
    )
    assert result.tasks[-1].logged == {"adapter norm": [pytest.approx(method.adapter.vector.norm().item(), rel=1e-3)]}
    predicted = torch.cat([method.score(task.test.images).argmax(1) for task in tasks]).view(8, 4).tolist()
    assert result.per_class == [25 * row.count(label) for label, row in enumerate(predicted)]
    assert result.confusions and all(predicted[true].count(taken) == count for true, taken, count in result.confusions)


def test_tensorboard_logs(run_it):
    result = run_it("acmap", settings={**SETTINGS, "tensorboard": True})
    events = EventAccumulator(str(min(Path("out/run/tensorboard").iterdir()))).Reload()
    assert [event.step for event in events.Scalars("loss")] == list(range(1, 9))
    assert events.Scalars("accuracy/top1")[-1].value == pytest.approx(result.final)
