"""Driving acmap as its users do."""

import io
import json
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from tiny import SETTINGS

from acmap.benchmarks.execution.worker import attempt
from acmap.benchmarks.output import Folder
from acmap.benchmarks.plan import make_plan
from acmap.benchmarks.session import Session
from acmap.benchmarks.suite import load_suite
from acmap.cli.main import main
from acmap.datasets.catalogue import data_folder

ROOT = Path(__file__).parents[2]
ACMAP = [sys.executable, "-P", "-m", "acmap"]
FOUR = ["simplecil", "aper", "ease", "acmap"]


class Ended(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def acmap(*arguments):
    """In this process, which saves importing torch again. Any traceback fails the test."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as ending:
            code = ending.code
    return Ended(code, out.getvalue(), err.getvalue())


def refusal(*arguments):
    ended = acmap(*arguments)
    assert ended.code == 2, ended
    return ended.err


def set_flags(**settings):
    return [part for key, value in {**SETTINGS, **settings}.items() for part in ("--set", f"{key}={toml(value)}")]


def run(dataset, backbone, *more, method="acmap", split="B0-Inc2", **settings):
    chosen = ["--method", method, "--dataset", dataset, "--split", split, "--backbone", backbone]
    return acmap("run", *chosen, *set_flags(**settings), "--json", *more)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def write_suite(path, backbone, datasets, methods=FOUR, settings=None, **keys):
    keys = {"backbone": backbone, "datasets": datasets, "methods": methods, "splits": ["B0-Inc2"], **keys}
    keys["settings"] = {**SETTINGS, **(settings or {})}
    Path(path).write_text("".join(f"{key} = {toml(value)}\n" for key, value in keys.items()), encoding="utf-8")
    return Path(path)


def plan_of(suite, out="out", **overrides):
    return make_plan(load_suite(Path(suite)), overrides, data_folder(), Folder(Path(out)).cache, download=True)


def work_here(suite, out="out", **overrides):
    """What a sweep's worker does, without starting one."""
    plan, folder = plan_of(suite, out, **overrides), Folder(Path(out))
    folder.create()
    session = Session(plan.resources)
    for item in plan.items:
        attempt(folder, "here", item, session)
        assert folder.is_finished(item), folder.log_path(item).read_text()
    return plan


def results_in(out):
    return [json.loads(path.read_text()) for path in sorted(Path(out).glob("runs/*.json"))]


def numbers(result):
    """All of a result that must not depend on how it was come by."""
    tasks = [(task["top1"], task["top5"], task["per_task"]) for task in result["tasks"]]
    return tasks, result["forgetting"], result["image_passes"], result["stored_parameters"]


def numbers_in(out):
    return {result["id"]: numbers(result) for result in results_in(out)}


def states_in(out):
    return {row["title"]: row for row in acmap("status", out, "--json").json}


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found
