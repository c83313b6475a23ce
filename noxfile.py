"""The project's tasks. They share one environment, because torch makes each several gigabytes."""

import hashlib
import os
import sys
import tomllib
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "none"
ROOT = Path(__file__).parent
# Three processes fill two cores, since many tests wait for SLURM or a worker.
IN_PARALLEL = ("--numprocesses=3", "--dist=loadfile", "--no-loadscope-reorder")
ENVIRONMENT = Path(os.environ.get("ACMAP_VENV") or ROOT / ".nox" / "shared").absolute()


def python(session: nox.Session, *arguments: str) -> None:
    """Run Python in the shared environment, installing first if pyproject.toml has changed."""
    interpreter, record = ENVIRONMENT / "bin" / "python", ENVIRONMENT / "acmap-installed"
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not interpreter.exists():
        session.run(sys.executable, "-m", "venv", str(ENVIRONMENT))
    if not (record.exists() and record.read_text() == wanted):
        session.log("Installing acmap and its libraries. The first time, torch takes some minutes and several GB.")
        session.run(str(interpreter), "-m", "pip", "install", "--editable", ".[dev]")
        record.write_text(wanted)
    # -P keeps our datasets/ folder from shadowing Hugging Face's package.
    path = f"{interpreter.parent}{os.pathsep}{os.environ['PATH']}"
    session.run(str(interpreter), "-P", *arguments, env={"PATH": path})


@nox.session
def full_benchmark(session: nox.Session) -> None:
    """The paper's suite where there is a GPU or SLURM, else the quick one. Arguments go to `acmap sweep`."""
    python(session, "-m", "acmap.cli.full_benchmark", *session.posargs)


@nox.session
def report(session: nox.Session) -> None:
    """Rebuild the report of each sweep in out/. Arguments go to `acmap report`."""
    folders = [[str(runs.parent)] for runs in sorted(Path("out").glob("*/runs"))]
    if not (session.posargs or folders):
        session.error("There are no results in out/. Name a folder: nox -s report -- DIR")
    for arguments in [session.posargs] if session.posargs else folders:
        python(session, "-m", "acmap", "report", *arguments)


@nox.session
def tests(session: nox.Session) -> None:
    """All tests. Arguments go to pytest."""
    python(session, "-m", "pytest", *IN_PARALLEL, *session.posargs)


@nox.session
def lowest(session: nox.Session) -> None:
    """A short test on the lowest versions that pyproject.toml allows of the libraries that have broken there."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = [each.replace(">=", "==") for each in declared if each.startswith(("timm", "submitit", "filelock"))]
    folder = str(ROOT / ".nox" / "lowest")
    python(session, "-m", "pip", "install", "--quiet", "--upgrade", "--no-deps", "--target", folder, *pins)
    session.env["PYTHONPATH"] = folder
    python(session, "-m", "pytest", *IN_PARALLEL, "-m", "lowest")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, mypy and import-linter."""
    python(session, "-m", "ruff", "check")
    python(session, "-m", "ruff", "format", "--check")
    python(session, "-m", "mypy")
    session.run(str(ENVIRONMENT / "bin" / "lint-imports"), env={"PYTHONPATH": "src"})


@nox.session
def seal(session: nox.Session) -> None:
    """Declare that edits to the source change no method's numbers, or that its version was raised."""
    python(session, "-m", "acmap.methods.edits")


@nox.session
def speed(session: nox.Session) -> None:
    """The speed benchmarks. Run nothing else meanwhile. Arguments go to pytest."""
    python(session, "-m", "pytest", "tests/speed", *session.posargs)
