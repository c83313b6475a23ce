"""A result is named by all the code and images that made it."""

import importlib
import sys
from pathlib import Path

import pytest
from commands import acmap, refusal, results_in, run, states_in, work_here, write_suite
from tiny import picture

import acmap as public
from acmap.benchmarks import runner

METHOD = """
{imports}
from acmap.methods.simplecil import SimpleCIL


class {name}(SimpleCIL):
    def score(self, images):
        {inner}
        return {sign} * super().score(images)
"""
WAYS = {
    "at the top": {"imports": "import utils", "inner": "", "sign": "utils.SIGN"},
    "in a function": {"imports": "", "inner": "from utils import SIGN", "sign": "SIGN"},
    "through a package": {"imports": "from kit import inner", "inner": "", "sign": "inner.utils.SIGN"},
}


def write_method(folder, sign, way="at the top", name="Mine"):
    (Path(folder) / "kit").mkdir(parents=True, exist_ok=True)
    Path(folder, "kit", "inner.py").write_text("import utils\n")
    Path(folder, "utils.py").write_text(f"SIGN = {sign:+}\n")
    Path(folder, "method.py").write_text(METHOD.format(name=name, **WAYS[way]))
    return f"{folder}/method.py:{name}"


@pytest.mark.parametrize("way", WAYS)
def test_two_methods_each_get_their_own_utils(shapes, backbone, way):
    work_here(
        write_suite(
            "suite.toml", backbone, [shapes], [write_method("good", 1, way), write_method("bad", -1, way), "simplecil"]
        )
    )
    finals = {Path(result["method"].get("file", "")).parent.name: result["final"] for result in results_in("out")}
    assert finals["bad"] < 10 < finals["good"] == finals[""]
    assert acmap("report", "out").out.count("Mine [code=") == 2


@pytest.mark.parametrize("way", WAYS)
def test_a_report_shows_the_latest_code_of_an_edited_helper(shapes, backbone, way):
    def finals():
        return [run.final for run in public.load_results("out/run")]

    good = run(shapes, backbone, "--seed", "1", method=write_method("own", 1, way)).json["final"]
    bad = [run(shapes, backbone, "--seed", seed, method=write_method("own", -1, way)).json["final"] for seed in "12"]
    assert finals() == bad and good > 10 > max(bad)
    assert "1 result(s) of earlier code of Mine" in acmap("report", "out/run").out
    assert acmap("report", "out/run", "--all-versions").out.count("Mine [code=") == 2
    run(shapes, backbone, "--seed", "1", method=write_method("own", 1, way))
    assert finals() == [good]


def test_force_runs_again_and_keeps_the_old_result_until_then(shapes, backbone, monkeypatch):
    sweep = ["sweep", write_suite("suite.toml", backbone, [shapes], ["aper"]), "--out", "out", "--no-report", "--json"]
    first, [before] = acmap(*sweep).json, results_in("out")
    assert acmap(*sweep, "--force", "--dry-run").json["image_passes"] == first["image_passes"]
    assert acmap(*sweep, "--force").json["image_passes"] == first["image_passes"] > 0
    [after] = results_in("out")
    assert after["planned_at"] > before["planned_at"] and after["final"] == before["final"]
    monkeypatch.setattr(runner, "_step", lambda *_: 1 / 0)
    assert run(shapes, backbone, "--out", "out", "--force", method="aper").code == 1
    assert results_in("out") == [after] and [row["state"] for row in states_in("out").values()] == ["failed"]


def test_an_interrupted_forced_run_goes_on_and_hides_its_old_result(shapes, backbone, monkeypatch):
    run(shapes, backbone)
    step, steps = runner._step, []

    def interrupted_once(method, seen):
        steps.append(len(seen))
        if steps == [1, 2, 3]:
            raise KeyboardInterrupt
        return step(method, seen)

    monkeypatch.setattr(runner, "_step", interrupted_once)
    assert run(shapes, backbone, "--force").code == 130 and not public.load_results("out/run").runs
    assert run(shapes, backbone, "--force").code == 0 and steps == [1, 2, 3, 3, 4]


def test_an_edited_module_that_the_process_has_imported_is_read_again(shapes, backbone, monkeypatch, tmp_path):
    method = write_method("own", 1)
    Path("own/utils.py").unlink()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "utils", raising=False)
    Path("utils.py").write_text("SIGN = +1")
    importlib.import_module("utils")
    good = run(shapes, backbone, method=method).json["final"]
    Path("utils.py").write_text("SIGN = -1")
    assert run(shapes, backbone, method=method).json["final"] < 10 < good
    del sys.modules["utils"]


def test_acmap_plus_is_not_acmap(shapes, backbone):
    assert run(shapes, backbone, method="ACMap+", lr=0.01).json["method"]["name"] == "acmap-plus"


def test_images_overwritten_during_a_run_reach_no_result_or_cache(shapes, own_shapes, backbone, monkeypatch):
    truth, step, kept = run(shapes, backbone, "--out", "truth", method="simplecil").json, runner._step, {}

    def overwriting(method, seen):
        for file in own_shapes.glob("test/*/*.png") if len(seen) == 2 else ():
            kept[file] = file.read_bytes()
            picture(99, 0).save(file)
        return step(method, seen)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "_step", overwriting)
        ended = run(own_shapes, backbone, method="simplecil")
    assert ended.code == 1 and "has changed" in ended.err and not results_in("out/run")
    for file, content in kept.items():
        file.write_bytes(content)
    assert (
        run(own_shapes, backbone, "--out", "other", "--cache-dir", "out/run/cache", method="simplecil").json["top1"]
        == truth["top1"]
    )


def test_an_exit_while_importing_is_an_error(shapes, backbone):
    Path("m.py").write_text("import sys\nsys.exit()\n")
    assert "does not import: SystemExit" in refusal("sweep", write_suite("suite.toml", backbone, [shapes], ["m.py:M"]))


def test_a_result_of_a_newer_format_stops_no_sweep(shapes, backbone):
    work_here(write_suite("suite.toml", backbone, [shapes], ["simplecil", "aper"]))
    (newer := min(Path("out/runs").iterdir())).write_text('{"version": 99}')
    ended = acmap("sweep", "suite.toml", "--out", "out")
    assert ended.code == 0 and "newer format" in ended.err and newer.read_text() == '{"version": 99}'
