"""`acmap reproduce`, on a look-alike of CIFAR-100 and with made-up speeds."""

import json
from pathlib import Path

import pytest
import small_cifar
from commands import acmap, refusal, results_in
from tiny import save_backbone

from acmap import UserError, reproduction
from acmap.benchmarks.budget import parse_duration
from acmap.benchmarks.results import Result
from acmap.benchmarks.speeds import Speeds
from acmap.methods.paper import PAPER_WEIGHTS
from acmap.reports.published import published_curve
from acmap.reports.verdicts import judge_final, judge_first_tasks


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """A data folder whose cifar100 is not the standard one, and a backbone with few patches at 224 px."""
    home = tmp_path_factory.mktemp("given")
    small_cifar.write(home / "data" / "cifar100")
    return ["--data-dir", home / "data", "--backbone", save_backbone(home / "vit", patch_size=56)]


@pytest.fixture
def reproduce(given, monkeypatch):
    """SimpleCIL's 300 images take 300 s, and APER's 600 and its training 1,000 s."""
    monkeypatch.setattr(reproduction, "machine_speeds", lambda *_: Speeds(1, 0.5, "a made-up machine"))
    chosen = ["--dataset", "cifar100", "--method", "aper", "--method", "simplecil"]
    return lambda budget, *more: acmap("reproduce", "--budget", budget, *given, *chosen, *more)


@pytest.mark.parametrize(
    ("budget", "chosen"),
    [
        ("10s", []),
        ("35s", ["SimpleCIL: first 2 task(s)"]),
        ("5m", ["SimpleCIL"]),
        ("12min 40s", ["SimpleCIL", "APER: first 2 task(s)"]),
        ("1000s", ["SimpleCIL", "APER"]),  # They share the frozen features.
    ],
)
def test_the_cheapest_cells_that_fit_are_chosen(reproduce, budget, chosen):
    found = reproduce(budget, "--dry-run", "--json").json
    assert [each.replace(", cifar100 B0-Inc5, seed 1993", "") for each in found["chosen"]] == chosen
    left_out = {name: cost for name, cost in {"SimpleCIL": 300, "APER": 1000}.items() if name not in chosen}
    assert found["left_out"].get("cifar100 B0-Inc5, seed 1993", {}) == left_out and not Path("out").exists()


def test_a_miss_names_its_causes_and_what_is_finished_costs_nothing(reproduce):
    ended = reproduce("12min 40s")
    assert ended.code == 1 and "APER 16.7 min" in ended.out
    assert "MISS    SimpleCIL, CIFAR-100 B0-Inc5: final" in ended.out and "published   81.26" in ended.out
    assert "APER, CIFAR-100 B0-Inc5: first 2 task(s) only" in ended.out and "98.80  97.20" in ended.out
    assert "cause, weights" in ended.out and "cause, data: This is not the standard" in ended.out
    before = results_in("out/reproduce")
    assert "81.26" in reproduce("1s").out and results_in("out/reproduce") == before


def test_a_dataset_that_cannot_be_had_leaves_the_others(given, monkeypatch):
    def without_downloads(source, data):
        if source != "cifar100":
            raise UserError("The quota is exceeded.")

    monkeypatch.setattr(reproduction, "machine_speeds", lambda *_: Speeds(1, 1, "a made-up machine"))
    monkeypatch.setattr(reproduction, "source_folder", without_downloads)
    ended = acmap("reproduce", "--budget", "2.2h", *given, "--method", "simplecil", "--json")
    assert "Leaving out the cells of imagenet-a. The quota" in ended.err
    assert [verdict["cell"] for verdict in json.loads(ended.out)["verdicts"]] == ["SimpleCIL, CIFAR-100 B0-Inc5"]


def result_of(caption, top1, seed=1993, precision="fp32", **dataset):
    stored = json.loads(min((Path(__file__).parent / "data/v2/out/runs").iterdir()).read_text())
    task = stored["tasks"][0]
    stored |= {"caption": caption, "split": "B0-Inc5", "seed": seed, "final": top1[-1]}
    stored["tasks"] = [{**task, "top1": each, "classes": 5 * n, "per_task": [0] * n} for n, each in enumerate(top1, 1)]
    stored["method"] |= {"settings": {} if caption == "SimpleCIL" else {"epochs": 20}, "departures": ""}
    stored["dataset"] |= {"name": "cifar100", "standard": True, **dataset}
    stored["backbone"]["fingerprint"], stored["environment"]["precision"] = PAPER_WEIGHTS, precision
    return Result(**stored)


@pytest.mark.parametrize(
    ("caption", "finals", "agrees"),
    [
        ("SimpleCIL", [81.5], True),
        ("SimpleCIL", [80.9], False),
        ("APER", [84.2], True),
        ("APER", [84.0], False),
        ("APER", [83.0, 84.0, 85.0], True),
        ("APER", [83.9, 84.0, 84.1], False),
    ],
)
def test_the_verdict_allows_for_the_spread_over_seeds(caption, finals, agrees):
    assert judge_final([result_of(caption, [final], seed) for seed, final in enumerate(finals)]).agrees == agrees


def test_first_tasks_are_each_held_to_the_authors_curve():
    assert len(published_curve("EASE", "cifar100", "B0-Inc5", 1993)) == 20
    assert judge_first_tasks(result_of("SimpleCIL", [97.6, 95.1])).agrees
    assert not judge_first_tasks(result_of("SimpleCIL", [96.8, 95.0])).agrees


@pytest.mark.parametrize(
    ("facts", "cause"), [({"precision": "bf16"}, "precision"), ({"copy_checked": ["counts"]}, "data"), ({}, "none")]
)
def test_only_causes_that_can_be_seen_are_named(facts, cause):
    [named] = judge_final([result_of("APER", [70], **facts)]).causes
    assert named.startswith(cause)


def test_times_need_units_and_settings_are_the_papers():
    assert [parse_duration(text) for text in ("90s", "1h30m", " 1.5 Hours", "2d")] == [90, 5400, 5400, 172_800]
    for text in ("30", "1:30", "1,5h", "-1h", "5ms", ""):
        assert "with units" in refusal("reproduce", "--budget", text)
    assert "fix epochs" in refusal("reproduce", "--set", "epochs=1")
