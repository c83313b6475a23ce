"""Local sweeps: plans, failures and interruptions."""

import os
import random
import signal
from pathlib import Path

import forked
import psutil
import pytest
from commands import ACMAP, FOUR, acmap, numbers_in, plan_of, results_in, states_in, wait_until, work_here, write_suite
from user_methods import UserFile

from acmap.benchmarks.execution import sweep
from acmap.benchmarks.execution.slurm import squeue
from acmap.benchmarks.jobs import Job
from acmap.benchmarks.output import Folder
from acmap.cli import full_benchmark

SWEEP = ["sweep", "suite.toml", "--out", "out", "--no-report", "--json"]
ANALYSES = {"timing": {"tasks": [1, 2], "repeats": 2}, "landscape": {"grid": 3}, "drift": {"tasks": [1, 3]}}


@pytest.fixture
def start():
    """Starts sweeps, each in a process group of its own, and leaves none behind."""
    started = []

    def start_one():
        started.append(forked.Popen([*ACMAP, *SWEEP]))
        return started[-1]

    yield start_one
    for process in started:
        process.kill()
        process.wait()


def test_planned_passes_are_those_spent_and_nothing_is_done_twice(shapes, backbone):
    methods = [*FOUR, "ranpac", *({"name": "acmap", "settings": s} for s in ({"early_stop": 2}, {"head": "whitened"}))]
    write_suite("suite.toml", backbone, [shapes], methods, {"projection": 64}, seeds=[1, 2], **ANALYSES)
    planned = acmap(*SWEEP, "--dry-run").json
    assert not Path("out").exists()
    spent = acmap(*SWEEP).json
    for key in ("runs", "jobs", "image_passes", "analysis_passes"):
        assert spent[key] == planned[key] > 0
    assert spent["image_passes"] < sum(result["image_passes"] for result in results_in("out"))
    again, planned_again = acmap(*SWEEP).json, acmap(*SWEEP, "--dry-run").json
    assert again["jobs"] == again["image_passes"] == planned_again["jobs"] == planned_again["image_passes"] == 0
    assert planned_again["finished_runs"] == 14


@pytest.mark.lowest
def test_failed_and_crashed_runs_do_not_stop_the_others(shapes, backbone, tmp_path):
    mine = UserFile(tmp_path)
    write_suite("suite.toml", backbone, [shapes], [mine["Raises"], mine["Dies"], "acmap"], {"workers": 1})
    assert acmap(*SWEEP, "--dry-run").json["uncounted_methods"] == ["Raises", "Dies"]
    ended = acmap("sweep", "suite.toml", "--out", "out")
    rows = {title.split()[0]: row for title, row in states_in("out").items()}
    assert ended.code == 1 and "no luck" in ended.err and "missing" in ended.out
    assert [rows[name]["state"] for name in ("Raises", "Dies", "ACMap")] == ["failed", "failed", "done"]
    assert "SIGKILL" in rows["Dies"]["detail"]
    mine.mended.touch()
    assert acmap(*SWEEP).code == 0
    assert len({str(each) for each in numbers_in("out").values()}) == 1 and len(numbers_in("out")) == 3


@pytest.mark.parametrize("how", ["ctrl-c", "cancel", "kill the parent"])
def test_an_interrupted_sweep_leaves_no_worker_and_goes_on(shapes, backbone, tmp_path, start, how):
    mine = UserFile(tmp_path)
    write_suite("suite.toml", backbone, [shapes], [mine["Gated"]])
    mine.hold.touch()
    process = start()
    worker = psutil.Process(int(wait_until(lambda: mine.holding.exists() and mine.holding.read_text())))
    assert [row["detail"] for row in states_in("out").values()] == ["task 3 of 4"]
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        acmap("cancel", "out") if how == "cancel" else process.kill()
    assert process.wait(60) == {"ctrl-c": 130, "cancel": 1, "kill the parent": -9}[how]
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert [row["state"] for row in states_in("out").values()] == ["lost"]
    mine.hold.unlink()
    work_here("suite.toml")
    assert mine.started_tasks == [0, 1, 2, 2, 3]


def test_sigkill_at_random_moments_changes_no_number(shapes, backbone, start):
    """ACMAP_TEST_KILLS=20 gives the long version."""
    kills, rng = int(os.environ.get("ACMAP_TEST_KILLS", 2)), random.Random(0)
    write_suite("suite.toml", backbone, [shapes], [*FOUR, "acmap-bank"], seeds=list(range(2 * kills)))
    work_here("suite.toml", "clean")

    def notes():
        return {path: path.stat().st_mtime_ns for path in Path("out").glob("progress/[!.]*.json")}

    for _ in range(kills):
        before, process = notes(), start()
        wait_until(lambda before=before: notes() != before)
        assert process.wait(rng.uniform(0, 0.8)) is None
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert len(results_in("out")) < 10 * kills
    assert acmap(*SWEEP).code == 0
    assert numbers_in("out") == numbers_in("clean")
    assert not list(Path("out").glob("checkpoints/*"))


def test_two_sweeps_share_one_folder(shapes, backbone, tmp_path, start):
    mine = UserFile(tmp_path)
    write_suite("suite.toml", backbone, [shapes], [mine["Gated"], *FOUR], seeds=[1, 2])
    mine.hold.touch()
    both = [start(), start()]
    wait_until(lambda: len(results_in("out")) == 4)  # The second works past the run that the first is held in.
    mine.hold.unlink()
    assert [process.wait(120) for process in both] == [0, 0]
    assert sorted(mine.started_tasks) == [0, 0, 1, 1, 2, 2, 3, 3]
    work_here("suite.toml", "clean")
    assert numbers_in("out") == numbers_in("clean")


def test_one_worker_for_each_gpu(shapes, backbone, monkeypatch):
    plan = plan_of(write_suite("suite.toml", backbone, [shapes]))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    for usable, devices in ((True, ["cuda:0", "cuda:1"]), (False, ["cpu"])):
        monkeypatch.setattr("torch.cuda.is_available", lambda answer=usable: answer)
        assert [seat.device for seat in sweep._seats(plan)] == devices


def test_a_new_label_needs_no_new_run(shapes, backbone):
    work_here(write_suite("suite.toml", backbone, [shapes], ["simplecil"]))
    write_suite("suite.toml", backbone, [shapes], [{"name": "simplecil", "label": "Frozen"}])
    assert acmap(*SWEEP).json["jobs"] == 0 and results_in("out")[0]["label"] == "Frozen"


def test_status_does_not_hang_on_a_silent_slurm(shapes, backbone, tmp_path, monkeypatch):
    plan = plan_of(write_suite("suite.toml", backbone, [shapes], ["simplecil"]))
    job = Job(id="j", sweep="s", items=plan.items, resources=plan.resources, slurm_name="n", slurm_id="1")
    Folder(Path("out")).save(job)
    (tmp_path / "squeue").write_text("#!/bin/sh\nexec sleep 600\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(squeue, "_TIMEOUT_SECONDS", 0.2)
    assert [row["state"] for row in states_in("out").values()] == ["unknown"]


@pytest.mark.parametrize(
    ("gpu", "arguments", "expected"),
    [
        (False, [], ["quick"]),
        (True, ["--json"], ["paper", "--json"]),
        (False, ["paper", "--json"], ["paper", "--json"]),
    ],
)
def test_full_benchmark_suits_the_machine(monkeypatch, capsys, gpu, arguments, expected):
    monkeypatch.setattr(full_benchmark, "controller_answers", lambda: False)
    monkeypatch.setattr(full_benchmark, "has_gpu", lambda: gpu)
    assert full_benchmark.sweep_arguments(arguments) == ["sweep", *expected]
    assert ("full_benchmark -- paper" in capsys.readouterr().err) == (expected == ["quick"])
