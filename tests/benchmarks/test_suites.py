"""Suite and cluster files, and the plans that come of them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from commands import acmap, plan_of, refusal, toml, work_here, write_suite
from hypothesis import given
from hypothesis import strategies as st

from acmap import UserError
from acmap.benchmarks import inputs
from acmap.benchmarks.estimate import estimate
from acmap.benchmarks.execution.slurm.cluster import Cluster, load_cluster
from acmap.benchmarks.output import Folder
from acmap.benchmarks.plan import make_plan
from acmap.benchmarks.suite import BUILT_IN_SUITES, Suite, load_suite, narrow
from acmap.datasets.catalogue import CATALOGUE
from acmap.datasets.sources import placeholder
from acmap.engine.backbone.weights import Weights
from acmap.methods.paper import PAPER_BACKBONE
from acmap.methods.registry import BUILT_IN
from acmap.reports.published import published_accuracies


def dry_plan(name, overrides=None, **choices):
    suite = narrow(load_suite(BUILT_IN_SUITES[name]), **choices)
    return make_plan(suite, overrides or {}, Path("data"), Path("cache"), download=False)


def runs_of(plan):
    return [item.run for item in plan.items if item.kind == "run"]


def test_one_seed_of_the_paper_suite_needs_under_17_million_passes_and_no_data():
    planned = acmap("sweep", "paper", "--dry-run", "--seed", "1993", "--json").json
    assert 15e6 < planned["image_passes"] <= 17e6
    assert (planned["runs"], planned["jobs"]) == (45, 5) and len(planned["missing"]) >= 5
    assert not Path("out").exists()


def test_the_paper_suite_has_the_papers_cells_and_settings():
    runs = runs_of(dry_plan("paper"))
    assert len(runs) == 5 * (5 * 7 + 2 * 5) and {run.seed for run in runs} == set(range(1993, 1998))
    assert all(published_accuracies(run.caption, run.dataset.name) for run in runs)
    assert all(run.protocol["normalize"] is False and run.backbone.name == PAPER_BACKBONE for run in runs)
    assert all(run.protocol["shuffle"] == (run.dataset.name != "vtab") for run in runs)
    settings = {(run.dataset.name, run.method.name): run.method.settings for run in runs}
    keys = ("batch_size", "lr", "weight_decay", "epochs", "rank")
    assert [settings["vtab", "acmap"][key] for key in keys] == [16, 0.03, 5e-3, 45, 16]
    assert [settings["vtab", "aper"][key] for key in keys] == [48, 0.01, 5e-4, 20, 64]
    assert [settings["imagenet-r", "aper"][key] for key in keys] == [24, 0.05, 5e-3, 20, 64]
    assert (settings["cub", "ease"]["alpha"], settings["cifar100", "ease"]["alpha"]) == (0.05, 0.1)


def test_extended_adds_to_the_paper_suite():
    paper, extended = ({run.id: run for run in runs_of(dry_plan(name, seeds=[1]))} for name in ("paper", "extended"))
    added = {run.label for name, run in extended.items() if name not in paper}
    assert paper.keys() < extended.keys() and {"RanPAC", "SimpleCIL (whitened)", "ACMap-Bank"} < added


def test_narrowing_and_adding_a_split():
    runs = runs_of(dry_plan("paper", datasets=["IN-R"], methods=["EASE"], seeds=[7], added_splits=["B50 Inc10"]))
    assert [run.title for run in runs] == ["EASE, imagenet-r B0-Inc5, seed 7", "EASE, imagenet-r B50-Inc10, seed 7"]


@pytest.mark.parametrize(
    ("overrides", "split", "standard", "weights", "expected"),
    [
        ({}, "B0-Inc10", True, PAPER_BACKBONE, True),
        ({"precision": "fp32", "workers": 2}, "B0-Inc10", True, PAPER_BACKBONE, True),
        ({"head": "whitened"}, "B0-Inc10", True, PAPER_BACKBONE, False),
        ({"epochs": 19}, "B0-Inc10", True, PAPER_BACKBONE, False),
        ({"normalize": True}, "B0-Inc10", True, PAPER_BACKBONE, False),
        ({}, "B0-Inc20", True, PAPER_BACKBONE, False),
        ({}, "B0-Inc10", False, PAPER_BACKBONE, False),
        ({}, "B0-Inc10", True, "vit_base_patch16_224.dino", False),
    ],
)
def test_only_the_papers_own_setup_counts_as_published(monkeypatch, overrides, split, standard, weights, expected):
    found = Weights(name=weights, path=Path(), config={"timm_name": weights}, fingerprint="f")
    monkeypatch.setattr(inputs, "weights_at_hand", lambda _: found)
    monkeypatch.setattr(inputs, "stand_in", lambda *_: replace(placeholder(CATALOGUE["cub"]), standard=standard))
    runs = runs_of(dry_plan("paper", overrides, datasets=["cub"], methods=["acmap"], seeds=[1], splits=[split]))
    assert [run.as_published for run in runs] == [expected] * 4


def test_the_rank_of_settings(shapes, backbone):
    dataset = {"name": shapes, "settings": {"lr": 2, "epochs": 2, "rank": 2}}
    method = {"name": "acmap", "settings": {"rank": 4}}
    write_suite("suite.toml", backbone, [dataset], [method], {"batch_size": 1, "lr": 1, "epochs": 1, "rank": 1})
    settings = plan_of("suite.toml", epochs=3, rank=3).items[0].run.method.settings
    assert [settings[key] for key in ("batch_size", "lr", "epochs", "rank")] == [1, 2, 3, 4]


def test_paths_are_relative_to_the_suite_file(own_shapes, tmp_path):
    (tmp_path / "suites").mkdir()
    suite = load_suite(write_suite("suites/s.toml", "../shapes", ["../shapes"], ["m.py:M"]))
    assert (suite.datasets[0].name, suite.backbone) == (str(own_shapes), str(own_shapes))
    assert suite.methods[0].name == f"{tmp_path}/suites/m.py:M"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n")])
def test_files_as_editors_save_them(encoding, newline):
    Path("suite.toml").write_text(BUILT_IN_SUITES["quick"].read_text(), encoding, newline=newline)
    Path("cluster.toml").write_text('partition = "gpü"\nsetup = """\na\nb"""\n', encoding, newline=newline)
    assert load_suite(Path("suite.toml")) == load_suite(BUILT_IN_SUITES["quick"])
    assert load_cluster(Path("cluster.toml"), {}) == Cluster(partition="gpü", setup=["a\nb"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seed": [1]}, "Did you mean 'seeds'"),
        ({"methods": [{"name": "acmap", "setings": {}}]}, "Did you mean 'settings'"),
        ({"methods": [{"name": "acmap", "settings": {"earlystop": 1}}]}, "Did you mean 'early_stop'"),
        ({"methods": [{"name": "acmap", "datasets": ["cifra100"]}]}, "Did you mean 'cifar100'"),
        ({"methods": []}, "methods"),
        ({"splits": []}, "no split"),
        ({"splits": ["Inc5"]}, "not a split"),
        ({"seeds": [True]}, "seeds"),
        ({"extends": "papr"}, "Did you mean 'paper'"),
        ({"seeds": list(range(30_000))}, "limit of 100,000"),
    ],
)
def test_mistakes_in_a_suite(shapes, backbone, keys, message):
    assert message in refusal("sweep", write_suite("suite.toml", backbone, [shapes], **keys), "--dry-run")


def test_pasted_text_is_named_as_the_cause():
    Path("pasted.toml").write_text("methods =\u00a0\u201cacmap\u201d", "utf-8")
    assert "non-breaking spaces and curly quotes" in refusal("sweep", "pasted.toml")


def test_an_unknown_or_huge_suite():
    assert "Did you mean 'quick'" in refusal("sweep", "quik")
    Path("huge.toml").write_text("#" * 1_000_001)
    assert "limit" in refusal("sweep", "huge.toml")


WORDS = st.sampled_from(["digits", "acmap", "B0-Inc2", "none", "paper", "", "a.py:", "~nobody/x", "\0", "x" * 300])
KEYS = st.sampled_from(["name", "settings", "datasets", "splits", "label", "tasks", "grid", "lr", "early_stop", "x"])
VALUES = st.recursive(
    WORDS | st.integers(-1, 2**33) | st.booleans() | st.just(0.5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(list(Suite.model_fields)), VALUES, max_size=2))
def test_any_suite_gives_a_plan_or_a_clear_error(changes):
    keys = {"datasets": "digits", "methods": "acmap", "splits": "B0-Inc2", **changes}
    Path("any.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in keys.items()))
    with suppress(UserError):
        assert make_plan(load_suite(Path("any.toml")), {}, Path("data"), Path("cache"), download=False).items


@given(st.binary(max_size=60))
def test_any_bytes_give_a_clear_error(content):
    Path("any.toml").write_bytes(content)
    with pytest.raises(UserError):
        load_suite(Path("any.toml"))


@given(st.dictionaries(st.sampled_from([*Cluster.model_fields, "sbatch.x-y"]), VALUES, max_size=2))
def test_any_cluster_settings_give_a_request_or_a_clear_error(flags):
    with suppress(UserError):
        assert load_cluster(None, flags).time > 0


@pytest.mark.parametrize(
    ("written", "minutes"),
    [
        ("90", 90),
        ('"90"', 90),
        ('"10:30"', 11),
        ('"02:00:00"', 120),
        ("02:00:00", 120),
        ('"1-12"', 2160),
        ('"1-00:30:00"', 1470),
    ],
)
def test_times_as_sbatch_reads_them(written, minutes):
    Path("cluster.toml").write_text(f"time = {written}\naccount = 1234\nmemory = 64\n")
    cluster = load_cluster(Path("cluster.toml"), {})
    assert (cluster.time, cluster.account, cluster.memory) == (minutes, "1234", "65536M")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"partiton": "a"}, "Did you mean 'partition'"),
        ({"partition": "a\nrm x"}, "one line"),
        ({"sbatch.array": "1-5"}, "set by acmap"),
        ({"sbatch.cpus-per-task": "4"}, "as the key 'cpus'"),
        ({"sbatch.mail-type": ["END"]}, "sbatch: mail-type takes true, false, a number or one line"),
        ({"ntasks": 2}, "one task"),
        ({"time": 1}, "signal_seconds"),
        ({"gpus": 4}, "one GPU"),
    ],
)
def test_mistakes_in_cluster_settings(flags, message):
    with pytest.raises(UserError, match=message):
        load_cluster(None, flags)


def test_the_rivals_suite_holds_the_papers_and_every_method_is_counted():
    paper, rivals = ({run.id: run for run in runs_of(dry_plan(name, seeds=[1]))} for name in ("paper", "rivals"))
    assert paper.keys() < rivals.keys()
    assert {run.method.name for run in rivals.values()} == BUILT_IN.keys() - {"acmap-plus", "acmap-max", "acmap-bank"}
    plan = dry_plan("rivals", seeds=[1], datasets=["vtab"])
    counted = estimate(plan, plan.items)
    first_of_each = {item.run.method.name: counted.passes[item.id] for item in reversed(plan.items)}
    assert not counted.unknown and [name for name, passes in first_of_each.items() if not passes] == ["fecam"]  # APER's


def test_counted_passes_are_those_spent_on_uneven_classes(own_shapes, backbone):
    for number in range(4):
        for file in sorted((own_shapes / "train" / f"class0{number}").iterdir())[: number + 1]:
            file.unlink()
    ranks = {
        "tuna": 3,
        "joint": 3,
        "acmap-max": 2,
    }  # Or they share SSIAT's and ACMap+'s adapters, unforeseen by a count.
    exact = [name for name, kind in BUILT_IN.items() if kind.plan == "exact" and name not in ranks]
    exact += [{"name": name, "settings": {"rank": rank}} for name, rank in ranks.items()]
    plan = work_here(
        write_suite(
            "suite.toml",
            backbone,
            [own_shapes],
            exact,
            {"lr": 0.01, "projection": 8, "align_epochs": 1},
            seeds=[1],
            splits=["B0-Inc4"],
        )
    )
    spent = {item.id: Folder(Path("out")).progress(item).spent_passes for item in plan.items}
    counted = estimate(plan, plan.items).passes
    assert {
        item.title: (counted[item.id], spent[item.id]) for item in plan.items if counted[item.id] != spent[item.id]
    } == {}


def test_acmap_methods_lists_papers_costs_and_proofs():
    rows = acmap("methods", "--json").json
    assert [row["name"] for row in rows] == list(BUILT_IN) and "not exemplar-free" in acmap("methods").out
    assert all(row["citation"] and row["passes"] and row["verified"] for row in rows)
