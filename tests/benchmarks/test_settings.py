"""Settings belong to their method."""

from pathlib import Path

import pytest
from commands import acmap, plan_of, refusal, work_here, write_suite
from tiny import write_classes

from acmap import Model
from acmap.benchmarks.plan import make_plan
from acmap.benchmarks.suite import build_suite

MINE = """
from acmap import ACMap, Method, Recipe
from acmap.methods.simplecil import SimpleCIL


class Mine(SimpleCIL):
    class Settings(Recipe, SimpleCIL.Settings):
        lr: float = 1e-3
        alpha: float = 16


class Normalising(SimpleCIL):
    class Settings(SimpleCIL.Settings):
        normalize: bool = True
        temperature: float = 1


class Heir(ACMap):
    class Settings(ACMap.Settings):
        batch_size: int = 7
"""


@pytest.fixture(autouse=True)
def mine():
    Path("mine.py").write_text(MINE)


def runs(methods, overrides=None, dataset="cub"):
    suite = build_suite({"methods": methods, "datasets": dataset, "splits": "B0-Inc10"}, "test")
    return [item.run for item in make_plan(suite, overrides or {}, Path("data"), Path("cache"), download=False).items]


def test_a_default_that_a_method_states_beats_the_papers():
    mine, heir, ease = (run.method.settings for run in runs(["mine.py:Mine", "mine.py:Heir", "ease"]))
    assert (mine["lr"], mine["alpha"], mine["batch_size"]) == (1e-3, 16, 32)
    assert (heir["lr"], heir["batch_size"]) == (0.008, 7) and (ease["lr"], ease["alpha"]) == (0.008, 0.05)


def test_a_scoped_key_reaches_one_method_and_marks_its_row():
    found = runs(["mine.py:Mine", "ease"], {"Mine.alpha": 5})
    assert [(run.label, run.method.settings["alpha"]) for run in found] == [("Mine (alpha=5)", 5), ("EASE", 0.05)]


def test_a_bare_key_that_means_two_things_is_warned_of(shapes, backbone):
    write_suite("suite.toml", backbone, [shapes], ["mine.py:Mine", "ease"])
    assert "does not mean one thing" in acmap("sweep", "suite.toml", "--dry-run", "--set", "alpha=5").err
    assert "Warning" not in acmap("sweep", "suite.toml", "--dry-run", "--set", "epochs=1", "--set", "ease.alpha=5").err
    assert [item.run.label for item in plan_of("suite.toml", alpha=5).items] == ["Mine (alpha=5)", "EASE (alpha=5)"]


def test_a_rate_of_one_methods_own_is_in_the_tables_note(shapes, backbone):
    work_here(write_suite("suite.toml", backbone, [shapes], ["aper", "ease"]), **{"ease.lr": 0.2})
    assert "APER lr=0.3; EASE lr=0.2" in acmap("report", "out").out


@pytest.mark.parametrize(
    ("key", "message"), [("eas.alpha", "Did you mean 'ease'"), ("ease.alfa", "Did you mean 'alpha'")]
)
def test_a_misspelt_scope_or_key(key, message):
    assert message in refusal("sweep", "quick", "--dry-run", "--set", f"{key}=1")


def test_a_methods_normalize_is_not_the_protocols(backbone):
    [own] = runs(["mine.py:Normalising"], {"normalize": False}, "digits")
    [shared] = runs(["mine.py:Normalising"], {"protocol.normalize": False}, "digits")
    assert [(run.method.settings["normalize"], run.protocol["normalize"]) for run in (own, shared)] == [
        (False, True),
        (True, False),
    ]
    model = Model(
        "model", method="mine.py:Normalising", backbone=backbone, settings={"image_size": 16, "normalize": False}
    )
    model.learn(write_classes(Path("lesson"), ["a", "b"], 2))
    reopened = Model("model", method="mine.py:Normalising")
    assert (reopened._made.settings.normalize, reopened._made.encoding.normalize) == (False, True)


def test_narrowing_away_from_a_method_keeps_its_keys_harmless(shapes, backbone):
    write_suite(
        "suite.toml", backbone, [shapes], ["mine.py:Normalising", "acmap"], {"temperature": 2, "normalize": False}
    )
    assert acmap("sweep", "suite.toml", "--method", "acmap", "--out", "out", "--no-report").code == 0
    assert acmap("sweep", "suite.toml", "--out", "out", "--dry-run", "--json").json["finished_runs"] == 1


def test_a_setting_that_changes_nothing_is_pointed_out(shapes, backbone):
    write_suite("suite.toml", backbone, [shapes], ["acmap-bank", {"name": "ease", "settings": {"lr": 0.1}}])
    said = acmap("sweep", "suite.toml", "--dry-run", "--set", "lr=0.5").err
    assert "ACMap-Bank does not use lr" in said and "EASE keeps the lr" in said


def test_a_label_that_is_nearly_a_methods_name_reaches_its_own_row(shapes, backbone):
    suite = write_suite(
        "suite.toml", backbone, [shapes], ["aper", {"name": "aper", "label": "APER*", "settings": {"rank": 2}}]
    )
    for key, rates in (("APER*.lr", [0.3, 0.5]), ("APER.lr", [0.5, 0.5])):
        assert [item.run.method.settings["lr"] for item in plan_of(suite, **{key: 0.5}).items] == rates
    assert "the same for all methods" in refusal("sweep", suite, "--set", "aper.device=cpu")


def test_a_row_that_repeats_another_is_pointed_out(shapes, backbone):
    methods = [{"name": "aper", "label": "First"}, {"name": "aper", "label": "Second", "settings": {"rank": 4}}]
    said = acmap("sweep", write_suite("suite.toml", backbone, [shapes], methods), "--dry-run").err
    assert "Second has the settings of First" in said
