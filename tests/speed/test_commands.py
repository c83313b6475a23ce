"""Commands as a user waits for them, each in a process of its own."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
from commands import ACMAP, ROOT
from made_up import save_plan
from tiny import SETTINGS, save_backbone, write_classes

from acmap import Model
from acmap.benchmarks.plan import make_plan
from acmap.benchmarks.suite import BUILT_IN_SUITES, load_suite, narrow


def command(*arguments):
    subprocess.run([*ACMAP, *map(str, arguments)], check=True, capture_output=True)


def test_help(benchmark, record):
    benchmark.pedantic(command, ["--help"], rounds=5, warmup_rounds=1)
    record("acmap --help, seconds", benchmark.stats["median"])


def test_finished_quick_sweep(benchmark, record):
    """The warm-up runs the suite, unless out/quick holds it already."""
    benchmark.pedantic(
        command, ["sweep", "quick", "--no-report", "--out", ROOT / "out/quick"], rounds=3, warmup_rounds=1
    )
    record("A finished quick sweep again, seconds", benchmark.stats["median"])


def test_dry_run(benchmark, record):
    benchmark.pedantic(command, ["sweep", "paper", "--dry-run"], rounds=3)
    record("acmap sweep paper --dry-run, seconds", benchmark.stats["median"])


def test_quick_beside_a_busy_process(benchmark, ratio, record, tmp_path):
    def alone():
        command("sweep", "quick", "--out", tmp_path / "alone")

    def beside():
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                command("sweep", "quick", "--out", tmp_path / "beside")
            finally:
                busy.kill()

    record("quick beside one busy process / alone", 1 / ratio(alone, beside, 1, warm_up=False))
    record("quick alone, with its report, seconds", benchmark.stats["median"])


def test_report(benchmark, ratio, record, tmp_path):
    """Made-up results in the shape of the paper suite's, and of ten times the seeds."""
    for seeds in (5, 50):
        suite = narrow(load_suite(BUILT_IN_SUITES["paper"]), seeds=range(seeds))
        save_plan(tmp_path / str(seeds), make_plan(suite, {}, tmp_path, Path(), download=False))
    usual, tenfold = (partial(command, "report", tmp_path / name) for name in ("5", "50"))
    record("Report of ten times the results, time", 1 / ratio(usual, tenfold, 1, warm_up=False))
    record("Report of the paper suite, seconds", benchmark.stats["median"])


def test_memory_of_predict(benchmark, record, tmp_path):
    lesson = write_classes(tmp_path / "lesson", ["a", "b"], 500)
    Model(tmp_path / "model", backbone=save_backbone(tmp_path / "vit"), settings=SETTINGS).learn(lesson)
    (tmp_path / "many").mkdir()
    for copy in range(100):
        (tmp_path / "many" / str(copy)).symlink_to(lesson)

    def peak(folder):
        process, most = (
            psutil.Popen([*ACMAP, "predict", tmp_path / "model", folder, "--json"], stdout=subprocess.DEVNULL),
            0,
        )
        while process.poll() is None:
            most = max(most, process.memory_info().rss)
            time.sleep(0.05)
        assert process.returncode == 0
        return most

    record(
        "predict, peak memory for 100,000 images / 1,000", benchmark.pedantic(peak, [tmp_path / "many"]) / peak(lesson)
    )
