"""Whole runs on real images, with dinov2-small."""

import time
from functools import partial
from statistics import fmean

import pytest
import torch
from commands import plan_of, results_in, work_here, write_suite
from PIL import Image
from plain import plain_run

from acmap.benchmarks.estimate import estimate
from acmap.benchmarks.plan import make_plan
from acmap.benchmarks.session import Session
from acmap.benchmarks.suite import BUILT_IN_SUITES, load_suite, narrow
from acmap.datasets.images import FileSample
from acmap.datasets.transforms import Framing
from acmap.engine.backbone.forward import Network, Stem
from acmap.engine.backbone.weights import find_weights
from acmap.engine.cache import Cache
from acmap.engine.counting import CountingEngine
from acmap.engine.devices import choose_device, has_bf16, pixel_memory
from acmap.engine.loading import Feeder
from acmap.engine.stock import StockEngine

BACKBONE = "facebook/dinov2-small"
SETTINGS = {"image_size": 56, "crop_ratio": 1, "epochs": 5, "batch_size": 16, "rank": 64, "lr": 0.025}
NEEDS_BF16 = pytest.mark.skipif(not has_bf16(choose_device("auto")), reason="needs bf16 in hardware")


@pytest.fixture
def suite(images, tmp_path):
    find_weights(BACKBONE)

    def write(name, methods, split, **settings):
        return write_suite(tmp_path / f"{name}.toml", BACKBONE, [images], methods, SETTINGS | settings, splits=[split])

    return write


class PlainSession(Session):
    def _load_engine(self, setup, encoding):
        return StockEngine.load(
            find_weights(BACKBONE), encoding.model_copy(update={"precision": "fp32"}), self.resources.machine
        )


@pytest.mark.parametrize("test_images", [2, 10])
@pytest.mark.parametrize("precision", ["fp32", pytest.param("fast", marks=NEEDS_BF16)])
def test_all_rows_of_the_accuracy_tables(suite, ratio, record, tmp_path, test_images, precision):
    rows = [{"name": entry.name, "settings": entry.settings} for entry in load_suite(BUILT_IN_SUITES["paper"]).methods]
    # Dropout is off: the two loops draw masks of different shapes in the last block, and could not agree otherwise.
    small = {"image_size": 28, "max_classes": 40, "train_per_class": 8, "test_per_class": test_images, "dropout": 0}
    path, expected = suite("tables", rows, "B0-Inc2", precision=precision, **small), {}

    def plainly():
        plan = plan_of(path, tmp_path / "unused")
        session = PlainSession(plan.resources)
        session.cache = Cache(memory_bytes=0)
        for item in plan.items:
            expected[item.id] = plain_run(session.method(item.setups[0]), session.tasks(item.setups[0]))

    speed_up = 1 / ratio(partial(work_here, path, tmp_path / "out"), plainly, 1, warm_up=False)
    record(f"{precision}: Plain / acmap, all rows of the tables, {test_images} test images a class", speed_up)
    found = {result["id"]: [task["top1"] for task in result["tasks"]] for result in results_in(tmp_path / "out")}
    gaps = [abs(fmean(found[name]) - fmean(top1)) for name, top1 in expected.items()]
    record(f"{precision}: The largest gap between their average accuracies", max(gaps))
    assert max(gaps) < (0.1 if precision == "fp32" else 2)


@NEEDS_BF16
def test_accuracy_in_bf16(suite, benchmark, record, tmp_path):
    def final(precision):
        work_here(suite(precision, ["simplecil"], "B0-Inc5", precision=precision), tmp_path / precision)
        return results_in(tmp_path / precision)[0]["final"]

    record("SimpleCIL's final accuracy, fast less fp32", benchmark.pedantic(final, ["fast"]) - final("fp32"))


def test_decodes_for_imagenet_r(benchmark, record, monkeypatch, tmp_path):
    """The real loader and cache, on references without files. Features are made up, and training is left out."""
    decodes = []

    class Decoding(CountingEngine):
        # A 224 px picture takes 224² times the memory of these one-pixel ones.
        feeder = Feeder(
            Framing(1, 1), torch.device("cpu"), 0, resize_on_device=False, memory_bytes=pixel_memory() / 224**2
        )

        def encode(self, images, adapters):
            list(self.feeder.framed(images.samples, 128))
            return super().encode(images, adapters)

    suite = narrow(load_suite(BUILT_IN_SUITES["paper"]), datasets=["imagenet-r"], seeds=[1993])
    plan, dot = make_plan(suite, {}, tmp_path, tmp_path, download=False), Image.new("RGB", (1, 1))
    monkeypatch.setattr(FileSample, "read", lambda _: decodes.append(1) or dot)
    monkeypatch.setattr("acmap.benchmarks.estimate.CountingEngine", Decoding)
    benchmark.pedantic(estimate, [plan, [item for item in plan.items if item.kind == "run"]])
    record("JPEG decodes outside training, one seed of ImageNet-R's rows", len(decodes))


def test_share_outside_the_backbone(suite, benchmark, record, tmp_path, monkeypatch):
    inside = []

    def clocked(function):
        def call(*arguments):
            started = time.perf_counter()
            result = function(*arguments)
            inside.append(time.perf_counter() - started)
            return result

        return call

    for owner, name in ((Stem, "__init__"), (Stem, "first_block"), (Network, "__call__"), (torch.Tensor, "backward")):
        monkeypatch.setattr(owner, name, clocked(getattr(owner, name)))
    path = suite("share", ["acmap"], "B0-Inc5", max_classes=15, train_per_class=30, test_per_class=10, device="cpu")
    benchmark.pedantic(work_here, [path, tmp_path / "out"])
    record("Share of a CPU run outside the backbone", 1 - sum(inside) / benchmark.stats["total"])


def test_ten_times_the_images(suite, ratio, record, tmp_path):
    def run(name, scale):
        sizes = {"max_classes": 20, "train_per_class": 5 * scale, "test_per_class": 2 * scale, "epochs": 1}
        return partial(work_here, suite(name, ["acmap"], "B0-Inc10", **sizes), tmp_path / name)

    record("Ten times the images, time", ratio(run("large", 10), run("small", 1), 1, warm_up=False))
    large, small = (results_in(tmp_path / name)[0]["peak_memory_bytes"] for name in ("large", "small"))
    record("Ten times the images, peak memory besides the cache", large / small)
