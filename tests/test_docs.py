import csv
import hashlib
import json
import pickle
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import ROOT, acmap, results_in
from tiny import picture, write_classes, write_dataset

from acmap import Model, UserError
from acmap.benchmarks.execution.slurm.cluster import Cluster
from acmap.benchmarks.suite import BackboneEntry, MethodEntry, Suite
from acmap.datasets.tasks import Selection
from acmap.engine.backbone.weights import find_weights
from acmap.engine.settings import Encoding, Machine
from acmap.methods.registry import BUILT_IN
from acmap.support.documents import take_stored

DOCS = ROOT / "docs"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture
def follow():
    """Does what a page says, on few images. A block that starts with a file's name is saved; `console` is not run."""
    try:
        find_weights("facebook/dinov2-small")
    except UserError as error:
        pytest.skip(str(error))

    def do(page):
        for language, code in blocks(page):
            code = re.sub(r"(epochs|_per_class)( ?= ?)\d+", r"\1\g<2>2", code)
            if named := re.match(r"# (\w+\.\w+)\n", code):
                Path(named[1]).write_text(code)
            elif language == "python":
                exec(code, {})
            for line in code.splitlines() if language == "sh" else []:
                ended = acmap(*shlex.split(line)[1:])
                assert ended.code == 0, (line, ended.err)

    return do


@pytest.mark.download
def test_the_tutorial_ends_in_a_table_with_the_new_method_as_the_reference(follow, no_figures):
    follow("tutorial.md")
    rows = re.findall(r"^(\w[^&]*) & .*[0-9].*\\\\$", Path("paper/tables/main.tex").read_text(), re.MULTILINE)
    assert rows == ["SimpleCIL", "ACMap (L=10)", "Moving"]
    assert "Each method less Moving" in Path("paper/tables/paired.tex").read_text()
    assert len(Path("out/tune/report/tables/tuning.csv").read_text().splitlines()) == 1 + 4


@pytest.mark.download
def test_the_examples_of_the_other_pages(follow):
    shutil.copytree(ROOT / "examples", "examples")
    write_dataset(Path("photos"), 4, train=2, test=1)
    for page in ("datasets.md", "your-method.md", "suites.md"):
        follow(page)
    assert len(list(Path("out/run/runs").iterdir())) == 3


@pytest.mark.download
def test_a_model_goes_from_its_first_lesson_to_serving(follow):
    write_classes(Path("spring"), ["cat", "dog"], 3)
    write_classes(Path("autumn"), ["dog", "owl", "yak"], 3, first_label=1, first_number=3)
    checks = sorted(write_classes(Path("checks"), ["cat", "dog", "owl", "yak"], 2, first_number=9).glob("*/*"))
    picture(9, 0).save("newt.png")
    picture(0, 20).resize((97, 61)).save(checks[0])
    picture(1, 20).convert("RGBA").rotate(30).resize((70, 131)).save(checks[2])
    follow("models.md")
    assert Model("pets").classes == ["cat", "dog", "barn-owl", "yak", "newt"]
    served = subprocess.check_output([sys.executable, "serve.py", "pets.onnx", *checks]).splitlines()
    expected = [
        {"path": each.path, "label": each.label, "score": pytest.approx(each.score, abs=1e-3), "unknown": each.unknown}
        for each in Model("pets").predict(checks)
    ]
    assert [json.loads(line) for line in served] == expected


def test_the_example_suite():
    Path("suite.toml").write_text(dict(blocks("suites.md"))["toml"])
    assert acmap("sweep", "suite.toml", "--dry-run", "--json").json["runs"] == 8


def keys_in_tables(*pages):
    """Those that a table's row has as code of their own."""
    rows = [line for page in pages for line in (DOCS / page).read_text().splitlines() if line.startswith("|")]
    return {key for row in rows for key in re.findall(r"`\[?(\w+)\]?`", row)}


@pytest.mark.parametrize(
    ("pages", "kinds"),
    [
        (["suites.md", "scenarios.md"], [Suite, MethodEntry, BackboneEntry, Selection, Encoding, Machine]),
        (["suites.md", "methods.md"], [kind.Settings for kind in BUILT_IN.values()]),
        (["clusters.md"], [Cluster]),
    ],
)
def test_every_key_has_its_entry(pages, kinds):
    assert {key for kind in kinds for key in kind.model_fields} - keys_in_tables(*pages) == set()


def test_the_tables_are_what_the_reporter_builds_from_the_results():
    tool = runpy.run_path(str(DOCS / "scripts" / "update_docs.py"))
    for page in tool["PAGES"]:
        text = page.read_text()
        assert tool["TABLE"].search(text) and tool["updated"](text) == text, "Run docs/scripts/update_docs.py"


def test_each_committed_run_has_its_best_rate_on_validation_images():
    rows = csv.DictReader((DOCS / "results" / "tuning.csv").read_text().splitlines())
    tried = [row for row in rows if row["final_mean"]]  # A run that diverged has no figure.
    results = results_in(DOCS / "results" / "comparison")
    assert results
    for run in results:
        settings = dict(take_stored(BUILT_IN[run["method"]["name"]].Settings, run["method"]["settings"]))
        grid = [
            row
            for row in tried
            if (row["dataset"].split()[0], row["method"].split()[0]) == (run["dataset"]["name"], run["method"]["title"])
            and row["head"] in ("", settings.get("head"))
            and row["epochs"] in ("", str(settings.get("epochs")))
            and ("optimizer=sgd" in row["method"]) == ("optimizer=sgd" in run["label"])
        ]
        best = max(float(row["final_mean"]) for row in grid)
        assert any(
            all(float(row[key]) == settings[key] for key in ("lr", "head_lr", "plus_lr") if row[key])
            for row in grid
            if float(row["final_mean"]) == best
        ), (run["label"], run["dataset"]["name"])


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *DOCS.glob("*.md")):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_samples_are_rebuilt_from_their_sources(monkeypatch):
    tool = runpy.run_path(str(DOCS / "scripts" / "make_samples.py"))
    names = [f"{number}.png" for number in range(60)]
    batch = {"filenames": names, "fine_labels": [0] * 60, "data": np.zeros((60, 3072), np.uint8)}
    Path("data/cifar100").mkdir(parents=True)
    for name, content in (("meta", {"fine_label_names": ["apple"]}), ("train", batch), ("test", batch)):
        Path("data/cifar100", name).write_bytes(pickle.dumps(content))
    monkeypatch.setenv("ACMAP_DATA", "data")
    tool["cifar100_mini"](Path("samples"))
    by_md5 = sorted(names, key=lambda name: hashlib.md5(name.encode()).hexdigest())
    assert {path.name for path in Path("samples/cifar100-mini/test/apple").iterdir()} == set(by_md5[:20])

    picture(0, 0, 8).save("one.jpg")
    for line in (DOCS / "scripts" / "vtab-mini.txt").read_text().splitlines()[1:]:
        _, start, *numbers = line.split(" | ")
        for number in " ".join(numbers).split():
            Path("data", f"{start}{number}.jpg").hardlink_to("one.jpg")
    tool["vtab_mini"](Path("data"), Path("samples"))
    assert [len(list(Path("samples/vtab-mini", split).glob("*/*"))) for split in ("train", "test")] == [1680, 920]
