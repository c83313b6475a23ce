"""A run that is stopped in the middle of a task goes on from its last epoch."""

from pathlib import Path

import forked
import pytest
from commands import ACMAP, numbers, run, set_flags, wait_until

from acmap.engine import training
from acmap.engine.task import Task
from acmap.methods.registry import BUILT_IN

EPOCHS = 3
SLOW = """
import time
from pathlib import Path
import torch
import acmap

class Probe(acmap.Learner):
    def __init__(self, width, classes):
        super().__init__()
        self.head, self.steps = torch.nn.Linear(width, classes), 0

    def loss(self, vit, pixels, labels):
        with open("steps", "a") as file:
            file.write(".")
        while Path("hold").exists() and len(Path("steps").read_text()) == 6:
            Path("holding").touch()
            time.sleep(0.05)
        self.steps += HIDDEN
        noise = torch.randn(len(labels), 1) * (1 + self.steps)
        return torch.nn.functional.cross_entropy(self.head(vit(pixels) + noise), labels)

    def optimizer(self):
        return torch.optim.Adam(self.parameters(), 0.1)

class Mine(acmap.Method):
    class Settings(acmap.Schedule):
        pass

    remembers = ("head",)

    def setup(self):
        self.head = None

    def learn(self, task):
        learner = Probe(self.bench.width, task.classes)
        self.bench.fit(task, learner, self.settings)
        self.head = learner.head

    def score(self, images):
        return self.head(self.bench.features(images, [None])[:, 0])
"""


def everything(result):
    return (
        numbers(result),
        [task.get("losses") for task in result["tasks"]],
        [task.get("logged") for task in result["tasks"]],
    )


@pytest.mark.parametrize("name", [name for name, kind in BUILT_IN.items() if "epochs" in kind.Settings.model_fields])
def test_every_method_loses_no_finished_epoch(shapes, backbone, monkeypatch, name):
    options = {"method": name, "split": "B0-Inc4", "epochs": EPOCHS, "lr": 0.01, "projection": 64, "cache_gb": 0}
    options |= {"train_per_class": 3, "test_per_class": 2}
    run_epoch, finished, stop_at = training._run_epoch, [], []

    def watched(state, *rest):
        run_epoch(state, *rest)
        if [len(finished) + 1] == stop_at:
            raise RuntimeError("killed")
        finished.append(len(state.loss_sums))

    monkeypatch.setattr(training, "_run_epoch", watched)
    clean = run(shapes, backbone, "--out", "clean", **options).json
    epochs = finished.copy()
    finished.clear()
    stop_at.append(max(number for number, epoch in enumerate(epochs, 1) if epoch > 1))  # within a training
    assert run(shapes, backbone, **options).code == 1
    stop_at.clear()
    resumed = run(shapes, backbone, **options).json
    assert finished == epochs and everything(resumed) == everything(clean)
    assert not list(Path("out/run/epochs").iterdir())


@pytest.mark.parametrize(("hidden", "steps_again"), [(0, 2), (1, 6)], ids=["all in state_dict", "a hidden counter"])
def test_a_killed_process_ends_with_the_same_numbers(shapes, backbone, hidden, steps_again):
    """An epoch has two steps, and the kill comes in the second step of the third."""
    Path("mine.py").write_text(SLOW.replace("HIDDEN", str(hidden)))
    options = {"method": "mine.py:Mine", "split": "B0-Inc8", "epochs": 4, "batch_size": 24}
    Path("hold").touch()
    chosen = ["--method", "mine.py:Mine", "--dataset", shapes, "--split", "B0-Inc8", "--backbone", backbone]
    process = forked.Popen([*ACMAP, "run", *chosen, *set_flags(epochs=4, batch_size=24)])
    try:
        wait_until(Path("holding").exists)
    finally:
        process.kill()
        process.wait()
    Path("hold").unlink()
    resumed = run(shapes, backbone, **options).json
    assert len(Path("steps").read_text()) == 8 + steps_again
    assert everything(resumed) == everything(run(shapes, backbone, "--out", "clean", **options).json)


def stop_after_an_epoch(patch):
    run_epoch = training._run_epoch
    patch.setattr(training, "_run_epoch", lambda state, *rest: 1 / 0 if state.loss_sums else run_epoch(state, *rest))


def test_a_damaged_epoch_checkpoint_only_costs_its_training(shapes, backbone, monkeypatch):
    clean = run(shapes, backbone, "--out", "clean", method="aper").json
    with monkeypatch.context() as patch:
        stop_after_an_epoch(patch)
        assert run(shapes, backbone, method="aper").code == 1
    [file] = Path("out/run/epochs").glob("*/*")
    file.write_bytes(file.read_bytes()[:-9])
    ended = run(shapes, backbone, method="aper")
    assert "starting this training again" in ended.err and everything(ended.json) == everything(clean)


def test_a_node_that_rounds_otherwise_goes_on_from_the_last_epoch_too(shapes, backbone, monkeypatch):
    options = {"method": "acmap-plus", "split": "B0-Inc8", "epochs": EPOCHS, "cache_gb": 0}
    with monkeypatch.context() as patch:
        stop_after_an_epoch(patch)
        assert run(shapes, backbone, **options).code == 1
    means = Task.means
    monkeypatch.setattr(Task, "means", lambda task, features: means(task, features) * (1 + 1e-6))
    ended = run(shapes, backbone, **options)
    assert ended.code == 0 and "Going on with a training after its epoch 1" in ended.err
