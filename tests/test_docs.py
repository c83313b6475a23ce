import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from commands import ROOT, acmap
from tiny import picture, write_classes, write_dataset

from acmap import Model, UserError
from acmap.benchmarks.execution.slurm.cluster import Cluster
from acmap.benchmarks.suite import Suite
from acmap.datasets.tasks import Selection
from acmap.engine.backbone.weights import find_weights
from acmap.engine.settings import Encoding, Machine
from acmap.methods.registry import BUILT_IN

DOCS = ROOT / "docs"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.download
def test_the_examples_for_your_own_images_method_and_model():
    try:
        find_weights("facebook/dinov2-small")
    except UserError as error:
        pytest.skip(str(error))
    shutil.copytree(ROOT / "examples", "examples")
    write_dataset(Path("photos"), 4, train=2, test=1)
    write_classes(Path("spring"), ["cat", "dog"], 2)
    write_classes(Path("autumn"), ["owl", "yak"], 2, first_label=2)
    picture(9, 0).save("newt.png")
    for language, code in blocks("your-own.md"):
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else []:
            ended = acmap(*shlex.split(line)[1:])
            assert ended.code == 0, (line, ended.err)
    assert Model("pets").classes == ["cat", "dog", "owl", "yak", "newt"]
    assert len(list(Path("out/run/runs").iterdir())) == 2
    assert len(Path("examples/first_session.py").read_text().splitlines()) < 50


def test_the_example_suite():
    Path("suite.toml").write_text(dict(blocks("suites.md"))["toml"])
    assert acmap("sweep", "suite.toml", "--dry-run", "--json").json["runs"] == 8


def test_every_key_is_documented():
    groups = [Suite, Selection, Encoding, Machine, *(kind.Settings for kind in BUILT_IN.values())]
    for page, kinds in (("suites.md", groups), ("clusters.md", [Cluster])):
        words = set(re.findall(r"\w+", (DOCS / page).read_text()))
        assert {key for kind in kinds for key in kind.model_fields} <= words


def test_the_tables_are_what_the_reporter_builds_from_the_results():
    tool = runpy.run_path(str(DOCS / "scripts" / "update_docs.py"))
    for page in tool["PAGES"]:
        text = page.read_text()
        assert tool["TABLE"].search(text) and tool["updated"](text) == text, "Run tools/update_docs.py"


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *DOCS.glob("*.md")):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
