import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from commands import ROOT, set_flags

import acmap

PACKAGES = ("benchmarks", "datasets", "methods", "reports")


def test_the_wheel_is_whole_and_runs_outside_the_checkout(shapes, backbone):
    for name in ("src", *PACKAGES):
        shutil.copytree(
            ROOT / name, Path("source", name), symlinks=True, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "source"], check=True, capture_output=True
    )
    with zipfile.ZipFile(min(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert [path.name for path in Path("site").iterdir() if path.suffix != ".dist-info"] == ["acmap"]
    for name in PACKAGES:
        written, shipped = (
            {p.relative_to(top) for p in top.rglob("*.*")} for top in (Path("source", name), Path("site/acmap", name))
        )
        assert shipped == written

    chosen = ["--method", "acmap", "--dataset", shapes, "--split", "B0-Inc4", "--backbone", backbone, *set_flags()]
    script = "import acmap.cli.main as cli; assert '/site/acmap/' in cli.__file__; cli.main()"
    environment = {**os.environ, "PYTHONPATH": str(Path("site").absolute())}
    done = subprocess.run(
        [sys.executable, "-c", script, "run", *chosen], env=environment, capture_output=True, text=True
    )
    assert "Average" in done.stdout, done.stderr


def test_the_public_names():
    assert [getattr(acmap, name).__name__ for name in acmap.__all__] == acmap.__all__
    assert {"Method", "Model", "Learner", "ACMap", "run", "sweep", "load_results"} < set(acmap.__all__)


def test_windows_is_refused_with_the_way_out():
    done = subprocess.run(
        [sys.executable, "-c", "import sys; sys.platform = 'win32'; import acmap"], capture_output=True
    )
    assert b"WSL 2" in done.stderr
