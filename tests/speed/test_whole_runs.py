"""Whole runs on real images, with dinov2-small."""

import time
from functools import partial

import pytest
import torch
from commands import plan_of, results_in, work_here, write_suite
from plain import plain_run

from acmap.benchmarks.session import Session
from acmap.benchmarks.suite import BUILT_IN_SUITES, load_suite
from acmap.engine.backbone.forward import Network, Stem
from acmap.engine.backbone.weights import find_weights
from acmap.engine.cache import Cache
from acmap.engine.stock import StockEngine

BACKBONE = "facebook/dinov2-small"
SETTINGS = {"image_size": 56, "crop_ratio": 1, "epochs": 5, "batch_size": 16, "rank": 64, "lr": 0.025}


@pytest.fixture
def suite(images, tmp_path):
    find_weights(BACKBONE)

    def write(name, methods, split, **settings):
        return write_suite(tmp_path / f"{name}.toml", BACKBONE, [images], methods, SETTINGS | settings, splits=[split])

    return write


class PlainSession(Session):
    def _load_engine(self, setup, encoding):
        return StockEngine.load(find_weights(BACKBONE), encoding, self.resources.machine)


@pytest.mark.parametrize("test_images", [2, 10])
def test_all_rows_of_the_accuracy_tables(suite, ratio, record, tmp_path, test_images):
    rows = [{"name": entry.name, "settings": entry.settings} for entry in load_suite(BUILT_IN_SUITES["paper"]).methods]
    # Dropout is off: the two loops draw masks of different shapes in the last block, and could not agree otherwise.
    small = {"image_size": 28, "max_classes": 40, "train_per_class": 8, "test_per_class": test_images, "dropout": 0}
    path, expected = suite("tables", rows, "B0-Inc2", **small), {}

    def plainly():
        plan = plan_of(path, tmp_path / "unused")
        session = PlainSession(plan.resources)
        session.cache = Cache(memory_bytes=0)
        for item in plan.items:
            expected[item.id] = plain_run(session.method(item.setups[0]), session.tasks(item.setups[0]))

    speed_up = 1 / ratio(partial(work_here, path, tmp_path / "out"), plainly, 1, warm_up=False)
    record(f"Plain / acmap, all rows of the tables, {test_images} test images a class", speed_up, "≥ 2")
    assert {
        result["id"]: [task["top1"] for task in result["tasks"]] for result in results_in(tmp_path / "out")
    } == expected


def test_share_outside_the_backbone(suite, benchmark, record, tmp_path, monkeypatch):
    inside = []

    def clocked(function):
        def call(*arguments):
            started = time.perf_counter()
            result = function(*arguments)
            inside.append(time.perf_counter() - started)
            return result

        return call

    for owner, name in ((Stem, "__init__"), (Network, "__call__"), (torch.Tensor, "backward")):
        monkeypatch.setattr(owner, name, clocked(getattr(owner, name)))
    path = suite("share", ["acmap"], "B0-Inc5", max_classes=15, train_per_class=30, test_per_class=10, device="cpu")
    benchmark.pedantic(work_here, [path, tmp_path / "out"])
    record("Share of a CPU run outside the backbone", 1 - sum(inside) / benchmark.stats["total"], "≤ 0.1")


def test_ten_times_the_images(suite, ratio, record, tmp_path):
    def run(name, scale):
        sizes = {"max_classes": 20, "train_per_class": 5 * scale, "test_per_class": 2 * scale, "epochs": 1}
        return partial(work_here, suite(name, ["acmap"], "B0-Inc10", **sizes), tmp_path / name)

    record("Ten times the images, time", ratio(run("large", 10), run("small", 1), 1, warm_up=False), "≤ 10")
    large, small = (results_in(tmp_path / name)[0]["peak_memory_bytes"] for name in ("large", "small"))
    record("Ten times the images, peak memory besides the cache", large / small, "about 1")
