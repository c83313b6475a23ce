from pathlib import Path

import pytest
from made_up import made_up_run, plan_without_results, save_result, save_timing
from reported import cells, tables
from scipy.stats import ttest_rel

from acmap.reports.summary import holm
from acmap.support.documents import write_stored


def test_accuracy_cells(three_seeds):
    assert cells("accuracy") == [
        ["EASE", "*82.10 ± 0.55*", "70.00 ± 1.00"],
        ["ACMap", "81.00 ± 1.00", "*72.00 ± 2.00*"],
    ]
    assert "over 3 seeds" in " ".join(tables()["accuracy"].notes)


def test_one_seed_claims_no_spread():
    save_result("out", made_up_run("ACMap", 1), [90, 70])
    notes = " ".join(tables()["accuracy"].notes)
    assert "one seed" in notes and "±" not in notes


def test_paired_cells(three_seeds):
    # With t = 4.303: the finals differ by -1, -2, -3 and the averages by 1.55, 1.10, 0.65.
    [row] = cells("paired")
    assert row == ["toy B0-Inc5", "EASE", "+1.10", "−0.02 to +2.22", "0.052", "−2.00", "−4.48 to +0.48", "0.074", "3"]


def test_p_values_are_corrected_for_the_number_of_rivals(three_seeds):
    finals = {"APER": [60, 62.5, 63], "MOS": [66, 69, 69.5], "TUNA": [71, 70, 75]}
    for label, values in finals.items():
        for seed, final in enumerate(values, 1):
            save_result("out", made_up_run(label, seed), [90, final])
    found = {record["method"]: record for record in tables()["paired"].records}
    p = {label: ttest_rel(values, [70, 72, 74]).pvalue for label, values in {**finals, "EASE": [69, 70, 71]}.items()}
    assert {label: record["final_p"] for label, record in found.items()} == pytest.approx(p)
    corrected = {"APER": 4 * p["APER"], "MOS": 3 * p["MOS"], "EASE": 2 * p["EASE"], "TUNA": p["TUNA"]}
    assert {label: record["final_p_holm"] for label, record in found.items()} == pytest.approx(corrected)
    assert holm([0.04, None, 0.03, 0.9]) == pytest.approx([0.09, None, 0.09, 0.9])


def test_the_main_table_has_families_costs_and_heads_under_a_short_caption():
    heads = {"ACMap": "cosine", "acmap-plus": "whitened-cosine"}
    for label in ("Mine", "ER", "ACMap", "acmap-plus", "EASE", "L2P", "SLCA"):
        run = made_up_run(label, settings={"head": heads[label]} if label in heads else {})
        run.method.passes, run.method.keeps_images = "T" if label == "EASE" else "1", label == "ER"
        run.method.changed = {"lr": 0.125}
        result = save_result("out", run, [90, 70])
        result.stored_bytes, result.tasks[0].trained_parameters = 35_400_000, 1_190_000
        write_stored(Path(f"out/runs/{result.id}.json"), result)
    main = tables()["main"]
    assert [(family, [row[0].text for row in rows]) for family, rows in main.rows_by_family] == [
        ("Whole network", ["SLCA"]),
        ("Prompts", ["L2P"]),
        ("Adapters", ["EASE"]),
        ("Merged adapters", ["ACMap", "acmap-plus (whitened-cosine)"]),
        ("Other methods", ["Mine"]),
        ("With stored images", ["ER ‡"]),
    ]
    assert cells("main")[2][3:] == ["T", "1.19", "35"] and "acmap-plus (whitened-cosine)" in str(cells("paired"))
    assert len(main.notes) == 3 + 1 and "lr=" not in str(main.notes) and cells("settings")[0][2] == "lr=0.125"


def test_pairs_are_matched_by_seed_and_a_clear_gap_is_bold(three_seeds):
    for seed, final in ((2, 62), (3, 64.2), (9, 0)):
        save_result("out", made_up_run("APER", seed), [90, final])
    assert cells("paired")[0][5:] == ["*−9.90*", "−11.17 to −8.63", "0.013", "2"]


def test_cost_cells(three_seeds):
    assert cells("cost")[1] == [
        "toy B0-Inc5",
        "ACMap",
        "4.0",
        "5,678",
        "1,234",
        "3",
        "2.00 ± 1.00",
        "−18.00 ± 2.00",
        "3",
    ]


def test_timing_cells(three_seeds):
    save_timing([made_up_run("EASE"), made_up_run("ACMap")], [[[3, 2, 1], [5, 9, 6]], [[2, 2, 2], [1, 2, 4]]])
    assert cells("inference-time") == [
        ["EASE", "O(1)", "6.000", "5.000–9.000", "×3.00", "×3.00"],
        ["ACMap", "O(1)", "2.000", "1.000–4.000", "×1.00", "×1.00"],
    ]
    save_timing([made_up_run("ACMap", dataset="zoo")], [[[4], [5]]])
    assert [row[2:] for row in cells("inference-time")] == [
        ["6.000", "×3.00", "×3.00", "–", "–", "–"],
        ["2.000", "×1.00", "×1.00", "5.000", "×1.00", "×1.25"],
    ]


def test_ablation_cells():
    variants = [(True, True, 10), (False, True, 10), (True, False, 10), (False, False, 10), (True, True, None)]
    for final, (ir, cm, stop) in enumerate([*variants, (True, True, 5), (False, True, None)], 60):
        settings = {"initial_weight_replacement": ir, "centroid_mapping": cm, "early_stop": stop}
        save_result("out", made_up_run(f"ACMap {final}", settings=settings), [final])
    expected = [["no", "no", "*63.00*"], ["no", "yes", "61.00"], ["yes", "no", "62.00"], ["yes", "yes", "60.00"]]
    assert [row[1:4] for row in cells("ablation-ir-cm")] == expected
    assert [row[1:3] for row in cells("ablation-early-stop")] == [["5", "*65.00*"], ["10", "60.00"], ["∞", "64.00"]]


def test_published_figures_stand_apart_and_only_beside_the_papers_setup():
    save_result("out", made_up_run("SimpleCIL", dataset="cub", split="B0-Inc10", as_published=True), [97, 87])
    save_result("out", made_up_run("L2P", dataset="imagenet-r", split="B0-Inc20", as_published=True), [97, 87])
    save_result("out", made_up_run("APER", dataset="cub"), [97, 87])
    plan_without_results(made_up_run("ACMap (L=0)", dataset="cifar100", as_published=True))
    assert [row[1:] for row in cells("published")] == [
        ["ACMap (L=0)", "L ablation †", "missing", "91.07", "–", "missing", "86.85", "–", "0 of 1"],
        ["SimpleCIL", "main", "92.00", "92.20", "−0.20", "87.00", "86.73", "+0.27", "1"],
    ]
    assert "91.07" not in str(cells("accuracy"))


def test_unlike_runs_are_never_averaged():
    save_result("out", made_up_run("EASE", 1, settings={"lr": 0.1}), [10])
    save_result("out", made_up_run("EASE", 2, settings={"lr": 0.2}), [20])
    save_result("out", made_up_run("EASE", 3, backbone="other"), [30])
    save_result("out", made_up_run("EASE", 4, protocol={"image_size": 56}), [40])
    run = made_up_run("EASE", 5)
    run.dataset.fingerprint = "changed"
    save_result("out", run, [50])
    records = tables()["accuracy"].records
    assert sorted((record["final_mean"], record["seeds"]) for record in records) == [(n, 1) for n in range(10, 60, 10)]
    assert {record["method"] for record in records} == {"EASE", "EASE [lr=0.1]", "EASE [lr=0.2]"}
    assert len({record["dataset"] for record in records}) == 4


def test_a_method_that_keeps_images_is_marked_in_every_table_and_never_bold(three_seeds):
    runs = [made_up_run("Joint", seed) for seed in (1, 2, 3)]
    for run in runs:
        run.method.keeps_images = True
        save_result("out", run, [99, 99])
    save_timing([runs[0], made_up_run("ACMap")], [[[1], [1]]] * 2)
    for name in ("main", "accuracy", "cost", "paired", "inference-time"):
        [row] = [row for row in cells(name) if "Joint ‡" in row]
        assert "*" not in "".join(row) and "Not exemplar-free" in tables()[name].notes[-1]


def test_times_from_other_hardware_are_never_averaged(three_seeds):
    result = save_result("out", made_up_run("EASE", 50), [90, 70])
    result.environment.hardware = "H100"
    write_stored(Path(f"out/runs/{result.id}.json"), result)
    assert [(row[2], row[-2]) for row in cells("cost") if row[1] == "EASE"] == [("4.0", "made-up"), ("100.0", "H100")]
    assert cells("settings")[0][-1] == "fp32 on made-up; fp32 on H100"
    result.environment.precision = "bf16"
    write_stored(Path(f"out/runs/{result.id}.json"), result)
    assert "differ in precision" in " ".join(tables()["main"].notes)


def save_point(lr, finals):
    """None stands for a seed that failed."""
    trial = {"entry": "APER", "label": None, "method_source": "aper", "dataset_source": "toy"}
    trials = [trial | {"settings": {"lr": lr}, "grid": {"lr": lr}}]
    common = {"settings": {"lr": lr}, "trials": trials, "protocol": {"evaluate_on": "val"}}
    runs = [made_up_run(f"APER [lr={lr}]", seed, **common) for seed in finals]
    for run in (run for run in runs if finals[run.seed] is not None):
        save_result("out", run, [finals[run.seed]])
    return runs


def best_rate():
    return [record["lr"] for record in tables()["tuning"].records if record["best"]]


def test_points_are_compared_on_the_seeds_that_they_share():
    save_point(1, {1: 50, 2: 50, 3: 99})
    save_point(2, {1: 60, 2: 60})
    assert best_rate() == [2] and "not final" not in " ".join(tables()["tuning"].notes)


def test_a_point_that_failed_on_a_seed_loses_and_an_unfinished_best_is_called_that():
    plan_without_results(*save_point(1, {1: 50, 2: 50, 3: None}), *save_point(2, {1: 90, 2: None, 3: None}))
    assert best_rate() == [1] and "not final: its points have 2 finished seed(s)" in " ".join(tables()["tuning"].notes)


def test_the_ablation_is_against_the_whole_method():
    for label, changed in (("A", {"lr": 1e-4}), ("B", {"mapping": "none"}), ("ACMap+", {})):
        run = made_up_run(label, method="acmap-plus", settings={"lr": 1e-3, "mapping": "ridge"} | changed)
        run.method.changed = changed
        save_result("out", run, [80])
    assert {record["reference"] for record in tables()["ablation-acmap-plus"].records} == {"ACMap+"}


def test_a_doubtful_published_figure_has_its_footnote():
    save_result("out", made_up_run("MOS", dataset="imagenet-a", split="B0-Inc20", as_published=True), [56])
    assert "own log ends at 56.22" in " ".join(tables()["published"].notes) and "†" in cells("published")[0][2]
