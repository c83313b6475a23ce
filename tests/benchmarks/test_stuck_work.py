"""Methods that hang or vanish, full disks, and devices that do not work."""

import errno
import json
import os
import subprocess
from pathlib import Path

import forked
import pytest
from commands import ACMAP, acmap, numbers, plan_of, results_in, run, set_flags, states_in, wait_until, write_suite
from tiny import write_dataset
from user_methods import UserFile

from acmap.benchmarks import runner
from acmap.benchmarks.execution import sweep
from acmap.benchmarks.execution.supervisor import Seat
from acmap.benchmarks.output import Folder
from acmap.engine.cache_folder import cached_files


@pytest.fixture
def mine(tmp_path):
    return UserFile(tmp_path)


def run_command(shapes, backbone, method):
    return [
        *ACMAP,
        "run",
        "--method",
        method,
        "--dataset",
        shapes,
        "--split",
        "B0-Inc2",
        "--backbone",
        backbone,
        *set_flags(),
    ]


def test_a_thread_left_behind_or_a_silent_exit_stops_no_sweep(shapes, backbone, mine):
    write_suite("suite.toml", backbone, [shapes], [mine["Vanishes"], mine["LeavesAThread"], "simplecil"])
    ended = forked.Popen([*ACMAP, "sweep", "suite.toml", "--out", "out", "--no-report"]).wait(200)
    rows = {title.split()[0].rstrip(","): row for title, row in states_in("out").items()}
    assert ended == 1 and "status 0" in rows["Vanishes"]["detail"]
    assert rows["LeavesAThread"]["state"] == rows["SimpleCIL"]["state"] == "done"


@pytest.mark.parametrize(("name", "status"), [("LeavesAThread", 0), ("Vanishes", 1)])
def test_nor_does_either_fool_a_single_run(shapes, backbone, mine, name, status):
    assert subprocess.run(run_command(shapes, backbone, mine[name]), timeout=200).returncode == status


def test_status_and_cancel_see_a_single_run(shapes, backbone, mine):
    mine.hold.touch()
    process = forked.Popen(run_command(shapes, backbone, mine["Gated"]))
    try:
        wait_until(mine.holding.exists)
        assert [(row["state"], row["detail"]) for row in states_in("out/run").values()] == [("running", "task 3 of 4")]
        assert "Cancelled 1" in acmap("cancel", "out/run").out and process.wait(60) == 130
    finally:
        process.kill()
    mine.hold.unlink()
    assert run(shapes, backbone, method=mine["Gated"]).code == 0 and mine.started_tasks == [0, 1, 2, 2, 3]


def test_a_failure_is_forgotten_once_its_run_has_succeeded(shapes, backbone, mine):
    assert run(shapes, backbone, method=mine["Raises"]).code == 1
    assert [row["state"] for row in states_in("out/run").values()] == ["failed"]
    [job] = Folder(Path("out/run")).jobs()
    mine.path.write_text(mine.path.read_text().replace("raise RuntimeError", "print"))
    assert run(shapes, backbone, method=mine["Raises"]).code == 0
    Folder(Path("out/run")).save(job)  # as if its job had still been queued then
    assert [row["state"] for row in acmap("status", "out/run", "--json").json] == ["done"]
    assert "missing" not in acmap("report", "out/run", "--all-versions").out


def test_the_cache_gives_way_to_a_checkpoint(shapes, backbone, monkeypatch):
    clean, write = run(shapes, backbone, "--out", "clean", method="ease").json, runner.write_tensors

    def on_a_small_disk(*arguments):
        if len(cached_files(Path("out/run/cache"))) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments)

    monkeypatch.setattr(runner, "write_tensors", on_a_small_disk)
    ended = run(shapes, backbone, method="ease")
    assert numbers(ended.json) == numbers(clean) and "is cleared" in ended.err


def test_a_cache_that_cannot_be_written_is_done_without(shapes, backbone):
    Path("cache").touch()  # A file in its place stops root too.
    ended = run(shapes, backbone, "--cache-dir", "cache", method="ease")
    assert ended.code == 0 and ended.err.count("without writing to the cache") == 1


@pytest.mark.parametrize("settings", [{"method": "ease"}, {"early_stop": "none"}])
def test_files_grow_with_the_tasks_and_not_with_their_pairs(backbone, settings):
    run(write_dataset(Path("many"), 40, train=1, test=1), backbone, **settings, epochs=1)
    assert sum(len(files) for _, _, files in os.walk("out/run")) <= 4 * 20 + 10


def test_a_bad_device_is_retired_and_its_jobs_go_to_the_others(shapes, backbone, monkeypatch):
    plan = plan_of(write_suite("suite.toml", backbone, [shapes], ["simplecil", "aper"], seeds=[1, 2, 3]))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(sweep, "_seats", lambda _: [Seat("cuda:1"), Seat("cpu")])
    assert not sweep.sweep_locally(plan, Folder(Path("out"))).unfinished and len(results_in("out")) == 6


def test_a_job_that_holds_a_gpu_it_cannot_use_stops_at_once(shapes, backbone, monkeypatch):
    plan = plan_of(write_suite("suite.toml", backbone, [shapes], ["simplecil", "aper"]))
    monkeypatch.setattr(sweep, "_seats", lambda _: [Seat("auto")])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    failures = sweep.sweep_locally(plan, Folder(Path("out"))).unfinished
    assert [each.state for each in failures] == ["failed"] * 2 and "pip install" in failures[0].detail


def test_jobs_share_a_device_but_a_timing_runs_alone(shapes, backbone):
    write_suite("suite.toml", backbone, [shapes], settings={"jobs_per_device": 2}, seeds=[1, 2], timing={"repeats": 1})
    assert acmap("sweep", "suite.toml", "--out", "out", "--no-report").code == 0
    assert all("shared by 2" in result["environment"]["hardware"] for result in results_in("out"))
    [timing] = Path("out/analyses").iterdir()
    assert "shared" not in timing.read_text()
    assert acmap("sweep", "suite.toml", "--out", "alone", "--no-report", "--set", "jobs_per_device=1").code == 0
    shared, alone = (json.loads(Path(out, "progress", timing.name).read_text()) for out in ("out", "alone"))
    assert shared["spent_passes"] == alone["spent_passes"]  # It trains nothing again.
