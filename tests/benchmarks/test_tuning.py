"""Validation images, grids, and the protocols beyond the papers'."""

import csv
import shutil
from pathlib import Path

import pytest
from commands import acmap, numbers, plan_of, refusal, results_in, run, work_here, write_suite
from tiny import picture, save_backbone, write_classes
from trees import files_of, opened

from acmap import load_results
from acmap.benchmarks.execution.sweep import sweep_in_this_process
from acmap.benchmarks.output import Folder
from acmap.benchmarks.suite import load_suite
from acmap.datasets.decoding import decode

VAL = {"evaluate_on": "val"}


def table(name, out="out"):
    return list(csv.DictReader(Path(out, "report/tables", f"{name}.csv").open()))


def test_test_images_change_no_validation_figure(own_shapes, backbone):
    before = run(own_shapes, backbone, "--out", "before", **VAL).json
    for number, file in enumerate(own_shapes.glob("test/*/*")):
        file.write_bytes(b"not an image") if number % 2 else picture(99, number).save(file)
    shutil.rmtree(own_shapes / "test" / "class03")
    after = run(own_shapes, backbone, "--out", "after", **VAL).json
    assert (after["id"], numbers(after)) == (before["id"], numbers(before))


def test_a_val_folder_beside_test_is_used_and_else_a_share_of_the_training_images(shapes, own_shapes):
    whole, held = opened(shapes), opened(shapes, evaluate_on="val", val_share=0.5)
    assert held.counts == (8, 24, 24)
    assert all(
        {*train, *val} == set(every) for train, val, every in zip(held.train, held.test, whole.train, strict=True)
    )
    write_classes(own_shapes / "val", whole.classes, 1, first_number=900)
    given = opened(own_shapes, evaluate_on="val")
    assert given.counts == (8, 48, 8) and files_of(given, "test")["class00"] == {own_shapes / "val/class00/img900.png"}


def test_images_that_stand_for_the_test_split_are_never_opened(own_shapes, monkeypatch):
    """They do where there is a val folder and no test folder, or no split at all."""
    (own_shapes / "test").rename(own_shapes / "val")
    unsplit = shutil.copytree(own_shapes / "train", "unsplit")
    read = []
    monkeypatch.setattr("acmap.datasets.readers.checking.decode", lambda path: read.append(path) or decode(path))
    for folder in (own_shapes, unsplit):
        read.clear()
        opened(folder, evaluate_on="val")
        for_validation = set(read)
        assert for_validation and not for_validation & set.union(*files_of(opened(folder), "test").values())


def test_a_grid_gives_a_table_figures_and_a_suite_of_the_best(shapes, backbone):
    grid = {"lr": [1, 1.25e-7, 10, 0.3], "rank": [16, 2]}
    methods = [
        {"name": "aper", "grid": grid},
        {"name": "acmap", "label": "Ours", "grid": {"early_stop": ["none", 10, 2]}},
        "simplecil",
    ]
    work_here(write_suite("suite.toml", backbone, [shapes], methods, {**VAL, "val_share": 0.5}, seeds=[1, 2]))
    assert acmap("report", "out").code == 0
    rows = table("tuning")
    assert [(float(r["lr"]), int(r["rank"])) for r in rows[:8]] == [
        (lr, rank) for lr in (1.25e-7, 0.3, 1, 10) for rank in (2, 16)
    ]
    assert [row["early_stop"] for row in rows[8:]] == ["2", "10", "none"]
    [best] = [row for row in rows[:8] if row["best"] == "True"]
    assert float(best["final_mean"]) == max(float(row["final_mean"]) for row in rows[:8])
    assert len(list(Path("out/report/figures").glob("sensitivity*.png"))) == 3

    assert not {"lr", "rank"} & load_suite(Path("out/report/best.toml")).settings.keys()
    work_here("out/report/best.toml")
    tested = [result for result in results_in("out") if "evaluate_on" not in result["protocol"]]
    assert sorted(result["label"] for result in tested) == ["APER", "APER", "Ours", "Ours", "SimpleCIL", "SimpleCIL"]
    chosen = next(result["method"]["settings"] for result in tested if result["label"] == "APER")
    assert (chosen["lr"], chosen["rank"], chosen["epochs"]) == (float(best["lr"]), int(best["rank"]), 2)
    acmap("report", "out")
    assert {row["dataset"] for row in table("main")} == {"shapes B0-Inc2", "shapes B0-Inc2 (validation)"}


def test_a_grid_on_test_images_is_called_that_and_gives_no_best(shapes, backbone, no_figures):
    work_here(write_suite("suite.toml", backbone, [shapes], [{"name": "aper", "grid": {"lr": [0.1, 1]}}, "simplecil"]))
    assert "scored on test images" in acmap("report", "out").out
    assert len(table("tuning-on-test")) == 2 and len(table("main")) == 3 and not Path("out/report/best.toml").exists()


def test_each_backbone_has_its_column_and_its_best(shapes, backbone, no_figures):
    backbones = [
        {"name": backbone, "label": "A"},
        {"name": save_backbone(Path("b"), 1), "label": "B", "settings": {"image_size": 8}},
    ]
    write_suite(
        "suite.toml", backbone, [shapes], [{"name": "aper", "grid": {"lr": [0.1, 1]}}], VAL, backbones=backbones
    )
    assert "not both" in refusal("sweep", "suite.toml")
    Path("suite.toml").write_text(Path("suite.toml").read_text().split("\n", 1)[1])
    work_here("suite.toml"), acmap("report", "out")
    assert [row["dataset"] for row in table("tuning")][::2] == [f"shapes B0-Inc2, {name} (validation)" for name in "AB"]
    best = [item.run for item in plan_of("out/report/best.toml").items]
    assert [(run.backbone.label, run.protocol["image_size"]) for run in best] == [("A", 16), ("B", 8)]
    assert acmap("sweep", "suite.toml", "--backbone", "B", "--dry-run", "--json").json["runs"] == 2


ORDER = [f"class0{n}" for n in (7, 1, 0, 2, 6, 5, 4, 3)]


@pytest.mark.parametrize(
    "text",
    ["\n".join(ORDER), "\ufeff" + " \r\n".join(ORDER) + "\r\n\r\n", ", ".join(ORDER), "[7, 1, 0, 2, 6, 5, 4, 3]"],
)
def test_a_class_order_from_a_list_or_a_file(shapes, backbone, text):
    Path("order.txt").write_text(text, encoding="utf-8", newline="")
    listed, filed = (run(shapes, backbone, method="simplecil", class_order=each).json for each in (ORDER, "order.txt"))
    assert listed["class_order"] == ORDER and listed["id"] == filed["id"]


@pytest.mark.parametrize(
    ("order", "message"), [(ORDER[1:], "lacks 1"), ([*ORDER, "class01"], "twice"), (["clas01"], "Did you mean")]
)
def test_a_wrong_class_order(shapes, backbone, order, message):
    assert message in run(shapes, backbone, class_order=order).err


def test_shots_cut_the_tasks_after_the_first(shapes, backbone):
    assert run(shapes, backbone, method="simplecil", split="B4-Inc2", shots=1).json["image_passes"] == 4 * 6 + 4 + 32


def test_a_single_task_is_warned_of(shapes, backbone):
    ended = run(shapes, backbone, method="simplecil", split="B0-Inc8")
    assert "single task" in ended.err and "single task" in ended.json["dataset"]["notes"][0]


def test_a_point_that_two_grids_share_stays_in_both(shapes, backbone, no_figures):
    methods = [{"name": "ease", "grid": {"alpha": [0.1, 1]}}, {"name": "ease", "grid": {"rank": [2, 4]}}]
    work_here(write_suite("suite.toml", backbone, [shapes], methods, VAL))
    acmap("sweep", write_suite("plain.toml", backbone, [shapes], ["ease"], VAL), "--out", "out")
    assert len(results_in("out")) == 3 and len(table("tuning")) == 4


def test_the_analyses_of_a_validation_entry_are_on_validation_images(shapes, backbone):
    plan = plan_of(write_suite("suite.toml", backbone, [shapes], [{"name": "acmap", "settings": VAL}], drift={}))
    assert [item.run.is_validation for item in plan.items] == [True, True]


def best_after(shapes, backbone, *sweeps):
    """APER's entries in best.toml. Each sweep is a grid and its seeds."""
    for grid, seeds in sweeps:
        suite = write_suite("suite.toml", backbone, [shapes], [{"name": "aper", "grid": grid}], VAL, seeds=seeds)
        sweep_in_this_process(plan_of(suite), Folder(Path("out")))
    return [entry.settings for entry in load_suite(load_results("out").report().with_name("best.toml")).methods]


def test_the_best_is_of_the_grid_as_it_was_last_swept(shapes, backbone, no_figures):
    assert best_after(shapes, backbone, ({"rank": [2, 3]}, [1]), ({"rank": [3]}, [1]))[0]["rank"] == 3
    assert [each["rank"] for each in best_after(shapes, backbone, ({"rank": [2]}, [1]))] == [2]
    assert [each["rank"] for each in best_after(shapes, backbone, ({"rank": [5], "lr": [0.1]}, [1]))] == [5]


def test_best_toml_gives_no_entry_the_setting_of_others(shapes, backbone, no_figures):
    methods = [{"name": name, "settings": {"head": "whitened-cosine"}} for name in ("simplecil", "aper")]
    work_here(write_suite("suite.toml", backbone, [shapes], [*methods, {"name": "ease", "grid": {"lr": [0.1]}}], VAL))
    plan = plan_of(load_results("out").report().with_name("best.toml"))
    assert [item.run.label for item in plan.items] == ["SimpleCIL (whitened-cosine)", "APER (whitened-cosine)", "EASE"]
