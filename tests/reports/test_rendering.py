import csv
import html
import shutil
import subprocess
from itertools import islice
from pathlib import Path

import pytest
from commands import acmap
from made_up import made_up_run, save_plan, save_result, save_timing
from markdown_it import MarkdownIt
from matplotlib.text import Text
from reported import tables

from acmap.benchmarks.output import Folder
from acmap.benchmarks.plan import make_plan
from acmap.benchmarks.suite import BUILT_IN_SUITES, load_suite
from acmap.methods.registry import BUILT_IN
from acmap.reports.build import all_pictures
from acmap.reports.collect import collect
from acmap.reports.figures.style import house_style
from acmap.reports.pivot import Grid
from acmap.reports.tables.formats import as_latex

NEEDS_LATEX = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
AWKWARD = r"=a<b>&c_d 5% $x^$ | *y* {#} \z"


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


@pytest.mark.parametrize(
    "labels", [[kind.title for kind in BUILT_IN.values()], [f"EASE [lr=0.{n:02}, a long name]" for n in range(25)]]
)
def test_every_line_and_point_has_its_name_where_no_other_is(labels):
    names = BUILT_IN if len(labels) == len(BUILT_IN) else ["ease"] * 25
    runs = [made_up_run(label, method=name) for label, name in zip(labels, names, strict=True)]
    for place, run in enumerate(runs):
        save_result("out", run, [90, 50 + place])
    save_timing(runs, [[[1], [1 + place % 3]] for place in range(len(runs))])
    collection = collect([Folder(Path("out"))])
    with house_style():
        for picture in islice(all_pictures(collection, Grid(collection)), 3):
            picture.figure.draw_without_rendering()
            texts = picture.figure.axes[0].texts
            boxes = [Text.get_window_extent(text) for text in texts]
            assert sorted(text.get_text() for text in texts) == sorted(labels)
            assert all(box.count_overlaps(boxes) == 1 for box in boxes), picture.name
            assert all(picture.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
            stressed = {text.get_text() for text in texts if text.get_fontweight() == "bold"}
            assert stressed == {*labels[-4:], *{"ACMap"}.intersection(labels)}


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
