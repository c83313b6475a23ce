import gc
import os
import shutil
import subprocess
from types import SimpleNamespace

import forked
import pytest
import torch
from hypothesis import HealthCheck, settings
from tiny import save_backbone, write_dataset

from acmap.support.terminal import say_once

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Keep the user's data and memos out of it, but not their downloaded weights. One thread suits tiny models."""
    from huggingface_hub import constants

    home = tmp_path_factory.mktemp("home")
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", constants.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(home))
        patch.setenv("ACMAP_DATA", str(home / "data"))
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def nothing_said_yet():
    say_once.cache_clear()


@pytest.fixture(autouse=True)
def workers_start_quickly(monkeypatch):
    """Those of a sweep in the test's own process. A spawned command and a SLURM job start theirs as usual."""
    if not torch.cuda.is_available():  # CUDA does not survive a fork.
        quick = SimpleNamespace(Popen=forked.Popen, PIPE=subprocess.PIPE)
        monkeypatch.setattr("acmap.benchmarks.execution.supervisor.subprocess", quick)


@pytest.fixture
def no_figures(monkeypatch):
    """For a test of a report's tables. A figure takes a second."""
    monkeypatch.setattr("acmap.reports.build.all_pictures", lambda *_: [])


def pytest_collection_modifyitems(items):
    """The files that start many processes go first, so that no core waits for one of them at the end."""
    slow = ("test_slurm.py", "test_sweeps.py", "test_docs.py", "test_runs.py", "test_stuck_work.py")
    items.sort(key=lambda item: slow.index(item.path.name) if item.path.name in slow else len(slow))


def pytest_collection_finish():
    gc.freeze()  # Each run collects garbage, which takes a third of a second if it must walk all of torch.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    required = any(item.get_closest_marker(kind) for kind in ("slurm", "download", "browser"))
    if report.skipped and required and os.environ.get("ACMAP_FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", f"ACMAP_FORBID_SKIPS is set: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("weights") / "tiny-vit")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Eight classes that no test may change."""
    return write_dataset(tmp_path_factory.mktemp("data") / "shapes", classes=8)


@pytest.fixture
def own_shapes(shapes, tmp_path):
    return shutil.copytree(shapes, tmp_path / "shapes")
