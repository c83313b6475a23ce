import csv
import html
import shutil
import subprocess
from pathlib import Path

import pytest
from commands import ROOT, acmap, refusal
from made_up import made_up_run, save_analysis, save_plan, save_result
from markdown_it import MarkdownIt
from matplotlib.text import Text

from acmap.benchmarks.jobs import Item, Job, Progress, Resources, Setup
from acmap.benchmarks.output import Folder
from acmap.benchmarks.plan import make_plan
from acmap.benchmarks.suite import BUILT_IN_SUITES, load_suite
from acmap.engine.settings import Machine
from acmap.methods.registry import BUILT_IN
from acmap.reports.build import all_pictures, all_tables
from acmap.reports.collect import collect
from acmap.reports.figures.style import house_style
from acmap.reports.pivot import Grid
from acmap.reports.tables.formats import as_latex
from acmap.support.documents import write_stored

NEEDS_LATEX = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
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
    save_result("out", made_up_run("SimpleCIL", dataset="cub", split="B0-Inc10", as_published=True), [97, 87])
    save_result("out", made_up_run("L2P", dataset="imagenet-r", split="B0-Inc20", as_published=True), [97, 87])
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


@NEEDS_LATEX
def test_the_latex_compiles(awkward):
    inputs = "".join(f"\\input{{{path}}}\\par\n" for path in sorted(awkward.glob("tables/*.tex")))
    preamble = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=60cm"
    Path("paper.tex").write_text(f"{preamble}\\begin{{document}}\n{inputs}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], capture_output=True, text=True).stdout
    assert all(part in text for part in ("=a<b>&c", "5% $x", "| *y* {#} \\z", "[x] caf"))


def report(*options, table="main"):
    ended = acmap("report", "out", *options)
    assert ended.code == 0, ended.err
    return list(csv.DictReader(Path(f"out/report/tables/{table}.csv").open()))


@pytest.fixture
def many(three_seeds):
    for dataset in ("toy", "cub"):
        for label, method, settings in [
            ("ACMap", "acmap", {}),
            ("ACMap (no CM, L=10)", "acmap", {"centroid_mapping": False}),
            ("ACMap+", "acmap-plus", {}),
            ("SimpleCIL", None, {}),
            ("SimpleCIL (whitened)", None, {"head": "whitened"}),
        ]:
            for seed in (1, 2, 3):
                save_result("out", made_up_run(label, seed, method, dataset, settings=settings), [80, 60 + len(label)])


def test_the_main_table_has_each_method_once(many):
    assert [row["method"] for row in report() if row["dataset"].startswith("toy")] == [
        "SimpleCIL",
        "EASE",
        "ACMap",
        "ACMap+",
    ]
    page = Path("out/report/index.html").read_text()
    assert (
        page.index('id="main"')
        < page.index("Accuracy against classes")
        < page.index('id="ablation-ir-cm"')
        < page.index("<details")
    )


def test_rows_and_columns_are_chosen_and_ordered(many):
    rows = report("--rows", "acmap-plus,ACMap (no CM, L=10)", "--rows", "simplecil", "--columns", "toy,CUB")
    assert [row["method"] for row in rows[::2]] == ["ACMap+", "ACMap (no CM, L=10)", "SimpleCIL"]
    assert [row["dataset"] for row in rows[:2]] == ["toy B0-Inc5", "cub B0-Inc5"]
    assert "Did you mean" in refusal("report", "out", "--rows", "EASY") and "column" in refusal(
        "report", "out", "--columns", "x"
    )


def test_the_reference_is_used_for_differences_and_time_ratios(three_seeds):
    save_timing([made_up_run("EASE"), made_up_run("ACMap")], [[[3], [6]], [[2], [2]]])
    [row] = report("--reference", "ease", table="paired")
    assert (row["method"], row["reference"], float(row["final_difference"])) == ("ACMap", "EASE", 2)
    times = report("--reference", "ease", table="inference-time")
    assert [(row["ratio_to_reference"], row["ratio_to_acmap"]) for row in times] == [
        ("1.0", "3.0"),
        ("0.333333", "1.0"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "method,dataset,split,average,final,source\nBest,toy,B0-Inc5,99.5,98,A paper\nBest,toy,B0-Inc9,1,1,\n",
        "\ufeffMethod;Dataset;Split;Final;Average;Source\r\nBest; TOY;b0 inc5;98 %;99,5;A paper\r\n"
        "Best;x;B0-Inc5;1;1\r\n",
    ],
)
def test_quoted_figures_are_marked_and_never_bold(three_seeds, text):
    Path("quoted.csv").write_text(text, encoding="utf-8", newline="")
    assert "matches these" in acmap("report", "out", "--published", "quoted.csv").err
    quoted = report("--published", "quoted.csv")[-1]
    assert [quoted[key] for key in ("method", "average_mean", "final_mean", "quoted_from")] == [
        "Best (quoted)",
        "99.5",
        "98.0",
        "A paper",
    ]
    shown = Path("out/report/tables/main.md").read_text()
    assert "| Best (quoted) | 99.50 | 98.00 |" in shown and "**72.00" in shown and "A paper" in shown


@pytest.mark.parametrize(
    ("row", "message"), [("A,toy,B0-Inc5,101,1", "row 2: average"), ("A,toy,B0-Inc5,91,5,85,2", "7 cell")]
)
def test_a_wrong_quoted_figure_is_named(three_seeds, row, message):
    Path("quoted.csv").write_text(f"method,dataset,split,average,final\n{row}\n")
    assert message in refusal("report", "out", "--published", "quoted.csv")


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
    assert "mixes hardware or precision" in " ".join(tables()["main"].notes)


def test_the_released_tables_and_columns_are_still_written():
    shutil.copytree(ROOT / "tests/data/v1/pinned/out", "out")
    shutil.copytree(ROOT / "tests/data/v1/out/analyses", "out/analyses", dirs_exist_ok=True)
    released = {
        "accuracy": "method,dataset,average_mean,average_std,final_mean,final_std,seeds,planned_seeds,backbone",
        "cost": "dataset,method,train_seconds,image_passes,stored_parameters,peak_memory_bytes,"
        "forgetting_mean,forgetting_std,seeds",
        "paired": "dataset,method,reference,average_difference,average_low,average_high,"
        "final_difference,final_low,final_high,pairs",
        "inference-time": "dataset,method,tasks,images,seconds_median,seconds_min,seconds_max,"
        "ratio_to_acmap,complexity,growth_from_tasks,growth,published_ratio",
    }
    acmap("report", "out")
    assert all(
        Path(f"out/report/tables/{name}.csv").read_text().startswith(columns) for name, columns in released.items()
    )


@pytest.mark.parametrize(
    "labels", [[kind.title for kind in BUILT_IN.values()], [f"EASE [lr=0.{n:02}, a long name]" for n in range(25)]]
)
def test_every_curve_has_its_own_look_and_the_legend_fits(labels):
    for label, name in zip(labels, BUILT_IN if len(labels) == len(BUILT_IN) else ["ease"] * 25, strict=True):
        save_result("out", made_up_run(label, method=name), [90, 50 + labels.index(label)])
    collection = collect([Folder(Path("out"))])
    with house_style():
        figure = next(all_pictures(collection, Grid(collection))).figure
        figure.draw_without_rendering()
    assert len({(line.get_color(), line.get_marker()) for line in figure.axes[0].lines}) == len(labels)
    assert all(figure.bbox.contains(*corner) for corner in figure.legends[0].get_window_extent().corners())


@NEEDS_LATEX
def test_five_datasets_fit_the_width_of_a_two_column_page():
    save_plan("out", make_plan(load_suite(BUILT_IN_SUITES["rivals"]), {}, Path("data"), Path("cache"), download=False))
    Path("main.tex").write_text(as_latex(tables()["main"]) + as_latex(tables()["accuracy"]).replace("%", "\\par%", 1))
    page = r"\documentclass[10pt,twocolumn]{article}\usepackage{booktabs}\textwidth=6.875in"
    Path("paper.tex").write_text(
        page + r"\begin{document}\begin{table*}\centering\input{main}\end{table*}x\end{document}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, input="")
    assert done.returncode == 0 and "Overfull \\hbox" not in done.stdout, done.stdout
