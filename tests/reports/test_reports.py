import csv
import html
import shutil
import subprocess
from pathlib import Path

import pytest
from commands import acmap, refusal
from made_up import made_up_run, save_analysis, save_result
from markdown_it import MarkdownIt
from matplotlib.text import Text

from acmap.benchmarks.jobs import Item, Job, Progress, Resources, Setup
from acmap.benchmarks.output import Folder
from acmap.engine.settings import Machine
from acmap.reports.build import all_pictures, all_tables
from acmap.reports.collect import collect
from acmap.reports.figures.style import house_style
from acmap.reports.pivot import Grid

AWKWARD = r"=a<b>&c_d 5% $x^$ | *y* {#} \z"


def tables(*folders):
    collection = collect([Folder(Path(folder)) for folder in folders or ["out"]])
    return {table.name: table for table in all_tables(collection, Grid(collection))}


def cells(name, *folders):
    return [[f"*{text}*" if bold else text for text, bold in row] for row in tables(*folders)[name].rows]


def save_timing(runs, seconds):
    methods = [{"run": run, "seconds": each} for run, each in zip(runs, seconds, strict=True)]
    save_analysis("out", runs[0], kind="timing", task_counts=[1, 2], images=10, methods=methods)


@pytest.fixture
def three_seeds():
    for seed, (acmap_final, ease_final) in enumerate([(70, 69), (72, 70), (74, 71)], 1):
        save_result("out", made_up_run("ACMap", seed), [90, acmap_final], forgetting=seed)
        save_result("out", made_up_run("EASE", seed), [94 + seed / 10, ease_final])


def test_accuracy_cells(three_seeds):
    assert cells("accuracy") == [
        ["EASE", "*82.10 ± 0.55*", "70.00 ± 1.00", "3"],
        ["ACMap", "81.00 ± 1.00", "*72.00 ± 2.00*", "3"],
    ]


def test_paired_cells(three_seeds):
    # With t = 4.303: the finals differ by -1, -2, -3 and the averages by 1.55, 1.10, 0.65.
    assert cells("paired") == [["toy B0-Inc5", "EASE", "+1.10", "−0.02 to +2.22", "−2.00", "−4.48 to +0.48", "3"]]


def test_pairs_are_matched_by_seed_and_a_clear_gap_is_bold(three_seeds):
    for seed, final in ((2, 62), (3, 64.2), (9, 0)):
        save_result("out", made_up_run("APER", seed), [90, final])
    assert cells("paired")[0][4:] == ["*−9.90*", "−11.17 to −8.63", "2"]


def test_cost_cells(three_seeds):
    assert cells("cost")[1] == ["toy B0-Inc5", "ACMap", "4.0", "5,678", "1,234", "3", "2.00 ± 1.00", "3"]


def test_timing_cells(three_seeds):
    save_timing([made_up_run("EASE"), made_up_run("ACMap")], [[[3, 2, 1], [5, 9, 6]], [[2, 2, 2], [1, 2, 4]]])
    assert cells("inference-time") == [
        ["toy B0-Inc5", "EASE", "6.000", "5.000–9.000", "×3.00", "O(1)", "×3.00"],
        ["toy B0-Inc5", "ACMap", "2.000", "1.000–4.000", "×1.00", "O(1)", "×1.00"],
    ]


def test_ablation_cells():
    variants = [(True, True, 10), (False, True, 10), (True, False, 10), (False, False, 10), (True, True, None)]
    for final, (ir, cm, stop) in enumerate([*variants, (True, True, 5), (False, True, None)], 60):
        settings = {"initial_weight_replacement": ir, "centroid_mapping": cm, "early_stop": stop}
        save_result("out", made_up_run(f"ACMap {final}", settings=settings), [final])
    expected = [["no", "no", "*63.00*"], ["no", "yes", "61.00"], ["yes", "no", "62.00"], ["yes", "yes", "60.00"]]
    assert [row[1:4] for row in cells("ablation-ir-cm")] == expected
    assert [row[1:3] for row in cells("ablation-early-stop")] == [["5", "*65.00*"], ["10", "60.00"], ["∞", "64.00"]]


def plan_without_results(*runs):
    setups = [Setup(run=run, method_source="", dataset_source="", skip_bad_images=False, tasks=2) for run in runs]
    items = [Item(id=setup.run.id, kind="run", setups=[setup]) for setup in setups]
    resources = Resources(data=Path(), cache=Path(), machine=Machine())
    Folder(Path("out")).save(Job(id="job", sweep="sweep", items=items, resources=resources))
    return items


def test_published_figures_stand_apart_and_only_beside_the_papers_setup():
    save_result("out", made_up_run("SimpleCIL", dataset="cub", as_published=True), [97, 87])
    save_result("out", made_up_run("APER", dataset="cub"), [97, 87])
    plan_without_results(made_up_run("ACMap (L=0)", dataset="cifar100", as_published=True))
    assert [row[1:] for row in cells("published")] == [
        ["ACMap (L=0)", "L ablation †", "missing", "91.07", "–", "missing", "86.85", "–", "0 of 1"],
        ["SimpleCIL", "main", "92.00", "92.20", "−0.20", "87.00", "86.73", "+0.27", "1"],
    ]
    assert "91.07" not in str(cells("accuracy"))


def test_gaps_failures_and_damage_are_shown(three_seeds):
    items = plan_without_results(made_up_run("ACMap", 4), made_up_run("APER", 1))
    Folder(Path("out")).note(items[1], Progress(job="job", state="failed", cause="out of <memory>"))
    Path("out/runs/broken.json").write_text('{"version": 1, "id": "ab"}')
    Path("out/runs/future.json").write_text('{"version": 99}')
    assert [(row[0], row[2], row[3]) for row in cells("accuracy")] == [
        ("APER", "missing", "0 of 1"),
        ("EASE", "70.00 ± 1.00", "3"),
        ("ACMap", "*72.00 ± 2.00*", "3 of 4"),
    ]
    ended, page = acmap("report", "out"), Path("out/report/index.html").read_text()
    assert ended.code == 0 and "broken.json" in ended.err and "newer format" in ended.err
    assert all(text in page for text in ("broken.json", "out of &lt;memory&gt;", "seed 4: not finished"))
    assert page.count("<img") == page.count('src="data:') == 2 and "<link" not in page and "<script" not in page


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


def test_folders_combine_and_the_same_results_give_the_same_bytes(three_seeds):
    files = sorted(Path("out/runs").iterdir())
    for folder, part in (("first", files[2:]), ("second", files[:4])):
        Path(folder, "runs").mkdir(parents=True)
        for file in part:
            shutil.copy(file, Path(folder, "runs"))
    acmap("report", "out", "--out", "whole")
    acmap("report", "first", "second", "--out", "joined")
    whole, joined = ({p.name: p.read_bytes() for p in Path(out).rglob("*.*")} for out in ("whole", "joined"))
    assert whole == joined and len(whole) > 15


def test_a_rebuild_removes_its_own_stale_files_and_no_others(three_seeds):
    acmap("report", "out")
    Path("out/report/tables/mine.tex").write_text("mine")
    for seed in (1, 2, 3):
        Path(f"out/runs/{made_up_run('EASE', seed).id}.json").unlink()
    acmap("report", "out")
    assert Path("out/report/tables/mine.tex").exists() and not Path("out/report/tables/paired.tex").exists()


def test_a_folder_without_results():
    assert "holds no runs" in refusal("report", ".")


@pytest.fixture
def awkward(three_seeds):
    runs = [made_up_run(label, method="mine", dataset=AWKWARD) for label in (AWKWARD, "_hidden", "[x] café")]
    runs += [made_up_run(f"ACMap {stop}", dataset=AWKWARD, settings={"early_stop": stop}) for stop in (10, None)]
    for run in runs:
        save_result("out", run, [50, 40])
    save_timing(runs, [[[1], [2]]] * 5)
    assert acmap("report", "out").code == 0
    return Path("out/report")


def test_names_stay_text(awkward):
    rendered = MarkdownIt("gfm-like", {"linkify": False}).render((awkward / "tables/accuracy.md").read_text())
    for page in (rendered, (awkward / "index.html").read_text()):
        assert f"<td>{html.escape(AWKWARD)}</td>" in page.replace(' style="text-align:left"', "")
        assert "<b>&c" not in page
    rows = list(csv.DictReader((awkward / "tables/accuracy.csv").open()))
    assert [float(row["final_mean"]) for row in rows if row["method"] == f"'{AWKWARD}"] == [40]
    collection = collect([Folder(Path("out"))])
    with house_style():
        figure = next(all_pictures(collection, Grid(collection))).figure
        texts = {text.get_text(): text for text in figure.findobj(Text)}
    assert "_hidden" in texts and not texts[AWKWARD].get_parse_math()


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_latex_compiles(awkward):
    inputs = "".join(f"\\input{{{path}}}\\par\n" for path in sorted(awkward.glob("tables/*.tex")))
    preamble = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=60cm"
    Path("paper.tex").write_text(f"{preamble}\\begin{{document}}\n{inputs}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], capture_output=True, text=True).stdout
    assert all(part in text for part in ("=a<b>&c", "5% $x", "| *y* {#} \\z", "[x] caf"))
