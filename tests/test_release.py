"""What the releases named, finished and began. Their samples in data/v1 and data/v2 are never edited."""

import json
import shutil
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pytest
import torch
from commands import ROOT, acmap, numbers, numbers_in, plan_of, results_in, work_here
from peft import PeftModel
from released_names import breaks, parameters
from tiny import make_engine, make_vit

from acmap import Model, Recipe
from acmap.benchmarks import inputs, runner
from acmap.benchmarks.plan import make_plan
from acmap.benchmarks.suite import BUILT_IN_SUITES, load_suite, narrow

V1 = ROOT / "tests" / "data" / "v1"
PINNED, SECOND = V1 / "pinned", V1.with_name("v2") / "pinned"
RELEASED_BANK = {
    "members": "acmap",
    "max_gap": 0.3,
    "chance_margin": 0,
    "new_member_from": "nothing",
    "route_after": "none",
}
NAMES, RUN_IDS = (json.loads((PINNED / name).read_text()) for name in ("names.json", "run-ids.json"))


@pytest.fixture
def released_project():
    shutil.copytree(PINNED, ".", dirs_exist_ok=True)
    shutil.copytree(V1 / "backbone", "backbone")


@pytest.mark.parametrize("module", NAMES)
def test_every_released_name_imports(module):
    found = {}
    exec("".join(f"from {module} import {name}\n" for name in NAMES[module]), found)
    assert import_module(module) and set(NAMES[module]) <= set(found)


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_every_released_function_class_and_method_takes_the_calls_that_it_took(release):
    broken = []
    for module, names in json.loads((V1.with_name(release) / "signatures.json").read_text()).items():
        for name, released in names.items():
            try:
                value = attrgetter(name)(import_module(module))
            except (ImportError, AttributeError):
                broken.append(f"{module}:{name} is gone")
            else:
                if released is not None and breaks(value, released):
                    broken.append(f"{module}:{name} took {released}, and takes {parameters(value)}")
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("now", "is_broken"),
    [
        (lambda a, b=0, new=0, *, c=0: 0, False),
        (lambda a, new=0, b=0, *, c=0: 0, True),
        (lambda a, b, *, c=0: 0, True),
        (lambda renamed, b=0, *, c=0: 0, True),
        (lambda a, b=0: 0, True),
    ],
)
def test_a_changed_signature_is_noticed(now, is_broken):
    assert breaks(now, parameters(lambda a, b=0, *, c=0: 0)) == is_broken


@pytest.mark.parametrize(
    "path", [BUILT_IN_SUITES["paper"], *sorted(PINNED.glob("suites/*"))], ids=lambda path: "/".join(path.parts[-3:])
)
def test_run_ids_of_the_built_in_suites(path, monkeypatch):
    monkeypatch.setattr(inputs, "weights_at_hand", lambda _: None)
    plan = make_plan(narrow(load_suite(path), seeds=[1993]), RELEASED_BANK, Path("data"), Path("cache"), download=False)
    assert [item.id for item in plan.items] == RUN_IDS[path.stem], "Is a new setting missing from released/fields.py?"


@pytest.mark.parametrize("path", sorted(SECOND.glob("suites/*")), ids=lambda path: path.stem)
def test_run_ids_of_the_second_releases_suites(path, monkeypatch):
    monkeypatch.setattr(inputs, "weights_at_hand", lambda _: None)
    plan = make_plan(narrow(load_suite(path), seeds=[1993]), {}, Path("data"), Path("cache"), download=False)
    assert [item.id for item in plan.items] == json.loads((SECOND / "run-ids.json").read_text())[path.stem]


def test_the_second_releases_methods_and_examples_keep_their_names_and_numbers(released_project):
    shutil.copytree(SECOND, ".", dirs_exist_ok=True)
    work_here("suite.toml", "again")
    found = {result["method"]["name"]: [result["id"], numbers(result)] for result in results_in("again")}
    assert json.loads(json.dumps(found)) == json.loads(Path("numbers.json").read_text())


def test_calls_with_released_names_of_arguments_work(released_project):
    from acmap.benchmarks.runner import run
    from acmap.benchmarks.workshop import Workshop
    from acmap.datasets.decoding import open_image

    plan = plan_of("suite.toml")
    setup = plan.items[0].setups[0]
    result = run(setup, workshop=Workshop(plan.resources), checkpoint=None, on_task=lambda _: None)
    assert numbers(result.model_dump()) == numbers_in("out")[result.id]
    with open_image(path=V1 / "picture.png") as picture:
        assert picture.format == "PNG"


def test_the_first_releases_network_loads_runs_and_exports_an_adapter():
    from acmap.methods.network import Network, Stem

    engine, pixels = make_engine(), torch.randint(256, (3, 3, 16, 16), dtype=torch.uint8)
    adapter = engine.initial_adapter(Recipe(rank=4), 0)
    adapter = adapter.with_vector(adapter.vector + 0.1)
    network = Network(vit := make_vit(), adapter.form)
    network.load(adapter)
    network.export(Path("adapter"))
    expected = engine.encode(pixels, [adapter])[:, 0]
    torch.testing.assert_close(network(Stem(vit, pixels / 255)), expected)
    torch.testing.assert_close(PeftModel.from_pretrained(make_vit(), "adapter").eval()(pixels / 255), expected)


def test_a_released_output_folder_counts_as_finished(released_project):
    before = numbers_in("out")
    swept = acmap("sweep", "suite.toml", "--out", "out", "--no-report", "--json").json
    assert (swept["runs"], swept["jobs"]) == (7, 0) and numbers_in("out") == before


def test_released_checkpoints_resume_to_the_released_numbers(released_project, monkeypatch):
    shutil.copytree("checkpoints", "resumed/checkpoints")
    step, steps = runner._step, []
    monkeypatch.setattr(runner, "_step", lambda method, seen: steps.append(len(seen)) or step(method, seen))
    work_here("suite.toml", "resumed")
    assert steps == [3, 4] * 7 and numbers_in("resumed") == numbers_in("out")


def test_a_new_run_gives_the_released_numbers(released_project):
    work_here("suite.toml", "again")
    assert numbers_in("again") == numbers_in("out")


def test_a_released_bank_learns_on_as_it_did(released_project):
    shutil.unpack_archive("shapes.zip", "shapes")
    model = Model("bank", backbone="backbone")
    for lesson in (["class04", "class05"], ["class06", "class07"]):
        model.learn({name: f"shapes/train/{name}" for name in lesson})
    expected = json.loads(Path("bank-predictions.json").read_text())
    found = [dict(prediction.top) for prediction in model.predict("shapes/test", top_k=8)]
    assert found == [pytest.approx(scores, abs=1e-3, rel=1e-3) for scores in expected]
