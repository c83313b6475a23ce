"""Sweeps on a real SLURM without accounting."""

import os
import shutil
from pathlib import Path

import psutil
import pytest
import small_cifar
from commands import (
    FOUR,
    ROOT,
    acmap,
    numbers_in,
    refusal,
    results_in,
    set_flags,
    states_in,
    wait_until,
    work_here,
    write_suite,
)
from one_node_slurm import one_node_slurm, queue_is_empty, slurm
from reported import tables
from scenarios import write_scenarios
from tiny import save_backbone, write_dataset
from user_methods import UserFile

from acmap.benchmarks.output import Folder
from acmap.cli.full_benchmark import sweep_arguments
from acmap.methods.registry import BUILT_IN
from acmap.reports.tables.formats import as_csv

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with one_node_slurm():
        yield


@pytest.fixture(autouse=True)
def cluster_file(tmp_path):
    (tmp_path / "cluster.toml").write_text('cpus = 1\nmemory = "1G"\ngpus = 0\ntime = 10\nmax_parallel = 2\n')
    yield
    slurm("scancel", "--me")
    wait_until(queue_is_empty)


@pytest.fixture
def mine(tmp_path):
    return UserFile(tmp_path)


def submit(*more, out="out"):
    return acmap("sweep", "suite.toml", "--cluster", "slurm", "--out", out, "--json", *more).json


def held_job(mine):
    wait_until(mine.holding.exists)
    return Folder(Path("out")).jobs()[0].slurm_id


def test_a_sweep_reaches_a_report_with_the_local_accuracies(shapes, backbone, tmp_path):
    own_method = shutil.copy(ROOT / "examples" / "first_session.py", tmp_path / "own method.py")
    other, out = write_dataset(tmp_path / "other", 6, first_label=20), tmp_path / "it's a #1 föld$er"
    methods, analyses = [*FOUR, f"{own_method}:FirstSession"], {"timing": {"repeats": 1}, "drift": {}}
    write_suite("suite.toml", backbone, [shapes, other], methods, **analyses)
    assert (submit(out=out)["jobs"], submit(out=out)["jobs"]) == (2, 0)
    assert "ArrayTaskThrottle=2" in slurm("scontrol", "show", "job")
    wait_until(queue_is_empty)

    work_here("suite.toml", "local")
    assert len(numbers_in(out)) == 10 and numbers_in(out) == numbers_in("local")
    table = (out / "report/tables/accuracy.csv").read_text()
    assert table == as_csv(tables("local")["accuracy"]) and table.count("First session") == 2
    assert "First session" in (out / "report/tables/inference-time.md").read_text()


@pytest.mark.parametrize("interruption", [("scancel", "--signal=USR2"), ("scontrol", "requeue")])
def test_a_timed_out_or_preempted_job_is_requeued_and_goes_on(shapes, backbone, mine, interruption):
    write_suite("suite.toml", backbone, [shapes], [mine["Gated"]])
    mine.hold.touch()
    submit("--no-report")
    job = held_job(mine)
    [row] = states_in("out").values()
    assert (row["state"], row["detail"]) == ("running", "task 3 of 4")
    worker = psutil.Process(int(wait_until(mine.holding.read_text)))
    slurm(*interruption, job)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    mine.hold.unlink()

    assert submit("--wait", "--no-report")["jobs"] == 0
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert mine.started_tasks == [0, 1, 2, 2, 3]
    work_here("suite.toml", "local")
    assert numbers_in("out") == numbers_in("local")


def test_a_killed_job_is_lost_and_only_its_run_is_submitted_again(shapes, backbone, mine):
    write_suite("suite.toml", backbone, [shapes], ["simplecil", mine["Gated"], mine["Raises"]])
    mine.hold.touch()
    submit("--method", "simplecil", "--method", "Raises", "--no-report", "--seed", "1")
    submit("--method", "simplecil", "--method", "Gated")
    wait_until(mine.holding.exists)
    slurm("scancel", "--signal=KILL", "--full", Folder(Path("out")).jobs()[-1].slurm_id)
    wait_until(queue_is_empty)
    rows = sorted(states_in("out").values(), key=lambda row: row["state"])
    assert [row["state"] for row in rows] == ["done", "done", "failed", "lost"]
    assert "no luck" in rows[2]["detail"] and Path(rows[2]["log"]).exists() and Path(rows[3]["log"]).exists()
    page = Path("out/report/index.html").read_text()
    assert "no luck" in page and "not finished" in page

    mine.hold.unlink()
    assert submit("--method", "simplecil", "--method", "Gated", "--wait", "--no-report")["jobs"] == 1
    assert [item.run.method.name for item in Folder(Path("out")).jobs()[-1].items] == ["Gated"]
    assert mine.started_tasks == [0, 1, 2, 2, 3]


def test_cancel_stops_running_and_waiting_jobs(shapes, backbone, mine):
    write_suite("suite.toml", backbone, [shapes], [mine["Gated"]], seeds=[1, 2])
    mine.hold.touch()
    submit("--slurm", "max_parallel=1")
    held_job(mine)
    assert sorted(row["state"] for row in states_in("out").values()) == ["running", "waiting"]
    assert "Cancelled 2" in acmap("cancel", "out").out
    wait_until(queue_is_empty)
    assert [row["state"] for row in states_in("out").values()] == ["lost", "lost"]
    assert not Path("out/report").exists()


@pytest.mark.parametrize("request_", ["gpus=1", "gres=gpu:1"])
def test_a_gpu_request_setup_lines_and_options_reach_the_job(shapes, backbone, request_):
    write_suite("suite.toml", backbone, [shapes], ["simplecil"], settings={"device": "cpu"})
    comment = "it's $(touch oops)"
    options = [request_, "setup=echo $SLURM_JOB_ID > from-setup", f"sbatch.comment={comment}"]
    submit("--no-report", *(part for option in options for part in ("--slurm", option)))
    wait_until(queue_is_empty)
    [log] = Path("out/logs/slurm").glob("*.err")
    assert "CUDA_VISIBLE_DEVICES=0" in log.read_text() and len(numbers_in("out")) == 1
    assert "touch oops" in slurm("scontrol", "show", "job", Path("from-setup").read_text().strip())
    assert not Path("oops").exists()


@pytest.mark.parametrize(
    ("option", "reason"), [("partition=absent", "invalid partition"), ("memory=9T", "Memory specification")]
)
def test_a_refusal_gives_sbatchs_reason(shapes, backbone, option, reason):
    write_suite("suite.toml", backbone, [shapes])
    assert reason in refusal("sweep", "suite.toml", "--slurm", option)
    assert queue_is_empty()


def test_nothing_is_submitted_with_a_bad_setting_or_folder(shapes, backbone):
    write_suite("suite.toml", backbone, [shapes])
    assert "patches" in refusal("sweep", "suite.toml", "--cluster", "slurm", "--set", "image_size=18")
    assert "without %" in refusal("sweep", "suite.toml", "--cluster", "slurm", "--out", "100%x")
    assert queue_is_empty()


def test_full_benchmark_chooses_the_paper_suite_on_slurm():
    assert sweep_arguments(["--seed", "1"]) == ["sweep", "paper", "--cluster", "slurm", "--seed", "1"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Puts a command in front of SLURM's own, which refuses when a shell test of its arguments holds."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def refusing(command, test):
        real = shutil.which(command, path=os.environ["PATH"].partition(":")[2])
        (folder / command).write_text(
            f'#!/bin/sh\nif {test}; then echo "against the rules" >&2; exit 1; fi\nexec {real} "$@"\n'
        )
        (folder / command).chmod(0o755)

    return refusing


@pytest.mark.lowest
def test_a_site_that_checks_wckeys_demands_ntasks_and_forbids_memory_and_srun(shapes, backbone, site, mine):
    site("sbatch", 'grep -qE "^#SBATCH --(mem|wckey=submitit)|^srun" "$1" || ! grep -q "ntasks=1" "$1"')
    site("srun", "true")
    write_suite("suite.toml", backbone, [shapes], [mine["Gated"]])
    assert "against the rules" in refusal("sweep", "suite.toml", "--cluster", "slurm")
    rules = ["--slurm", "memory=none", "--slurm", "use_srun=false", "--no-report"]
    assert "#SBATCH --wckey=ours" in acmap("sweep", "suite.toml", "--dry-run", *rules, "--slurm", "wckey=ours").out
    mine.hold.touch()
    submit(*rules)
    slurm("scancel", "--batch", "--signal=USR2", job := held_job(mine))  # as SLURM does before the time limit
    wait_until(lambda: "Restarts=1" in slurm("scontrol", "show", "job", job))
    mine.hold.unlink()
    assert submit(*rules, "--wait")["unfinished"] == 0 and len(numbers_in("out")) == 1


HELD = ["--slurm", "sbatch.hold=true"]


@pytest.mark.lowest
def test_a_limit_on_queued_jobs(shapes, backbone):
    write_suite("suite.toml", backbone, [shapes], ["simplecil"], seeds=list(range(7)))
    assert submit("--slurm", "max_queued=3", *HELD)["jobs"] == 7 and len(slurm("squeue", "-h", "-r").splitlines()) == 3
    assert "max_queued = 3" in refusal("sweep", "suite.toml", "--slurm", "max_queued=3", "--out", "other")
    slurm("scontrol", "release", slurm("squeue", "-h", "-o", "%F").replace("\n", ","))
    wait_until(queue_is_empty)
    assert len(numbers_in("out")) == 7 and Path("out/report/index.html").exists()


def test_jobs_that_share_a_device_are_one_slurm_job(shapes, backbone):
    write_suite("suite.toml", backbone, [shapes], ["simplecil"], {"jobs_per_device": 2}, seeds=[1, 2])
    submit("--wait", "--no-report")
    assert len({job.slurm_id for job in Folder(Path("out")).jobs()}) == 1
    assert ["shared by 2" in result["environment"]["hardware"] for result in results_in("out")] == [True] * 2


def test_a_sites_variables_neither_beat_the_cluster_file_nor_hide_jobs(shapes, backbone, monkeypatch):
    write_suite("suite.toml", backbone, [shapes], ["simplecil"])
    with monkeypatch.context() as patch:
        for name in ("SBATCH_PARTITION", "SBATCH_JOB_NAME", "SQUEUE_PARTITION", "SCANCEL_PARTITION"):
            patch.setenv(name, "absent")
        patch.setenv("SBATCH_TIMELIMIT", "3")
        assert "invalid partition" in refusal("sweep", "suite.toml", "--cluster", "slurm")
        options = ["--slurm", "partition=main", "--no-report", *HELD]
        assert (submit(*options)["jobs"], submit(*options)["jobs"]) == (1, 0)
        assert "TimeLimit=00:10:00" in slurm("scontrol", "show", "job", Folder(Path("out")).jobs()[-1].slurm_id)
        assert "Cancelled 1" in acmap("cancel", "out").out
    wait_until(queue_is_empty, 30)


def test_a_copy_of_a_folder_has_jobs_of_its_own(shapes, backbone):
    write_suite("suite.toml", backbone, [shapes], ["simplecil"], seeds=[1, 2])
    submit("--no-report", *HELD)
    for copy in ("copy", "other"):
        shutil.copytree("out", copy)
    assert "Nothing is running" in acmap("cancel", "other").out
    assert submit("--no-report", *HELD, out="copy")["jobs"] == 2 and "Cancelled 2" in acmap("cancel", "copy").out
    assert [row["state"] for row in states_in("out").values()] == ["waiting"] * 2


def test_waiting_ends_with_the_work_though_the_controller_is_silent(shapes, backbone, site):
    site("squeue", "ls out/progress/*.json")
    write_suite("suite.toml", backbone, [shapes], ["simplecil"])
    assert submit("--wait", "--no-report")["unfinished"] == 0
    shutil.rmtree("out/progress")


def test_the_doctor_runs_on_a_node():
    ended = acmap("doctor", "--cluster", "slurm", "--slurm", "gpus=1")  # The node's GPUs are make-believe.
    assert ended.code == 2 and "A GPU was asked for" in ended.err and "pip install" in ended.err


def test_the_shrunk_rivals_suite_reaches_a_report(shapes, backbone):
    shrunk = ["--dataset", shapes, "--split", "B0-Inc4", "--seed", "1", "--backbone", backbone]
    shrunk += set_flags(lr=0.01, projection=64, align_epochs=1)
    assert acmap("sweep", "rivals", "--cluster", "slurm", *shrunk).code == 0
    wait_until(queue_is_empty)
    rows = Path("out/rivals/report/tables/main.md").read_text()
    assert all(kind.title in rows for name, kind in BUILT_IN.items() if not name.startswith("acmap-"))
    assert "missing" not in rows and "Joint (whitened-cosine) ‡" in rows


def test_every_scenario_gives_the_local_numbers(shapes, backbone):
    write_scenarios(shapes, backbone, ["acmap"])
    assert submit("--wait", "--no-report", "--slurm", "max_queued=2")["unfinished"] == 0
    work_here("suite.toml", "local")
    assert len(numbers_in("out")) == 8 and numbers_in("out") == numbers_in("local")


def test_reproduce_times_a_node_and_runs_its_cells_as_jobs():
    small_cifar.write("data/cifar100")
    given = ["--data-dir", "data", "--backbone", save_backbone(Path("vit"), patch_size=56), "--out", "out"]
    ended = acmap("reproduce", "--cluster", "slurm", "--dataset", "cifar100", "--method", "simplecil", *given)
    assert "MISS    SimpleCIL" in ended.out and "Timing this machine" not in ended.err
    assert Folder(Path("out")).jobs()[0].slurm_id


def test_a_sites_export_of_nothing_does_not_undo_the_setup_lines(shapes, backbone, monkeypatch):
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    Path("mine.py").write_text(
        "import os, acmap\nclass Mine(acmap.ACMap):\n    def setup(self):\n        super().setup(), os.environ['MINE']"
    )
    write_suite("suite.toml", backbone, [shapes], ["mine.py:Mine"])
    kept = [f"export {name}={os.environ[name]}" for name in ("PATH", "SLURM_CONF", "XDG_CACHE_HOME")]
    assert submit("--wait", "--no-report", "--slurm", f"setup={[*kept, 'export MINE=1']}")["unfinished"] == 0
