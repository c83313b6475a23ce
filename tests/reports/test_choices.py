import csv
from pathlib import Path

import pytest
from commands import acmap, refusal
from made_up import made_up_run, save_result, save_timing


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
        < page.index("<details id")
    )


def test_rows_and_columns_are_chosen_and_ordered(many, no_figures):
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
