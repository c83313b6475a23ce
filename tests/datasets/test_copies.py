"""A user's copy of a built-in dataset."""

import io
import json
import shutil
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import pytest
import small_cifar
from commands import acmap, refusal, run
from PIL import Image
from pyarrow import Table, parquet
from small_cifar import CLASSES, opened
from tiny import write_dataset

from acmap import load_results
from acmap.benchmarks import plan
from acmap.datasets.catalogue import CATALOGUE

IMAGENET_A = files("timm").joinpath("data/_info/imagenet_a_synsets.txt").read_text().split()


@pytest.fixture
def copy(monkeypatch):
    small_cifar.make_it_the_standard(folder := small_cifar.write("my cifar"), monkeypatch)
    return folder


def test_a_copy_runs_with_the_papers_settings_beside_the_published_figures(copy, backbone, monkeypatch):
    monkeypatch.setattr(plan.Variant, "has_paper_settings", lambda _: True)
    monkeypatch.setattr("acmap.engine.backbone.weights.Weights.timm_name", plan.paper.PAPER_BACKBONE)
    result = run(f"cifar100={copy}", backbone, method="simplecil", split="B0-Inc5").json
    assert result["protocol"]["normalize"] is False and result["as_published"]
    assert result["dataset"]["copy_checked"] == ["counts", "classes", "pixels"]
    published = load_results("out/run").report().parent.joinpath("tables/published.md").read_text()
    assert "CIFAR-100 (copy) B0-Inc5" in published and "81.26" in published


def test_a_user_whose_classes_are_a_built_in_datasets_is_told(copy, backbone):
    ended = run(copy, backbone, method="simplecil", split="B0-Inc50")
    assert "cifar100=PATH" in ended.err and ended.json["protocol"]["normalize"] is True


def test_other_file_names_formats_and_spellings_give_the_same_dataset(copy):
    other = Path("other").absolute()
    for number, file in enumerate(sorted(copy.rglob("*.png"), reverse=True)):
        (folder := other / file.parts[-3] / file.parent.name.replace("_", " ").title()).mkdir(
            parents=True, exist_ok=True
        )
        Image.open(file).save(folder / f"{number:03}.bmp")
    assert opened(other).fingerprint == opened(copy).fingerprint
    assert opened(other, evaluate_on="val").fingerprint == opened(copy, evaluate_on="val").fingerprint


@pytest.mark.parametrize("named", [True, False], ids=["as on the Hugging Face Hub", "with bare numbers"])
def test_parquet_gives_the_same_dataset(copy, named):
    names = ["cra" if name == "crab" else name for name in CLASSES]
    about = {"huggingface": json.dumps({"info": {"features": {"fine_label": {"names": names}}}})} if named else None
    Path("hub").mkdir()
    for split in ("train", "test"):
        rows = []
        for file in sorted(copy.glob(f"{split}/*/*"), reverse=True):
            Image.open(file).save(content := io.BytesIO(), "PNG", compress_level=0)
            label = CLASSES.index(file.parent.name)
            rows.append({"img": {"bytes": content.getvalue()}, "fine_label": label, "coarse_label": label // 5})
        parquet.write_table(
            Table.from_pylist(rows).replace_schema_metadata(about), f"hub/{split}-00000-of-00001.parquet"
        )
    assert opened(Path("hub").absolute(), label_column="fine_label").fingerprint == opened(copy).fingerprint


def rename_a_class(folder):
    for split in ("train", "test"):
        (folder / split / "cattle").rename(folder / split / "cow")


def swap_two_images(folder):
    first, second = (folder / "train" / name / "img000.png" for name in ("bear", "bee"))
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (rename_a_class, "lacks the class 'cattle', and has 'cow'"),
        (lambda folder: (folder / "train/fox/img001.png").unlink(), "199 training images, not 200 (class 'fox' has 1)"),
        (lambda folder: shutil.rmtree(folder / "test"), "no test split"),
        (lambda folder: [shutil.rmtree(each) for each in list(folder.glob("*/worm"))], "99 classes, not 100"),
        (swap_two_images, "pixels differ"),
        (shutil.rmtree, "no copy of cifar100"),
    ],
)
def test_what_is_no_copy_is_refused_with_the_reason(copy, spoil, reason):
    assert "copy with the standard counts, classes, pixels" in acmap("data", "verify", f"cifar100={copy}").out
    spoil(copy)
    assert reason in refusal("data", "verify", f"cifar100={copy}")


@pytest.mark.parametrize(
    ("name", "classes", "checked"),
    [
        ("vtab", [str(number) for number in range(10, 60)], "counts, classes"),
        ("cub", [f"{number:03}.Bird" for number in range(1, 201)], "counts, classes"),
        ("imagenet-a", IMAGENET_A, "counts, classes"),
        ("objectnet", ["chair", "plate"], "counts"),
    ],
)
def test_the_other_datasets_say_what_could_be_checked(monkeypatch, name, classes, checked):
    monkeypatch.setitem(CATALOGUE, name, replace(CATALOGUE[name], counts=(len(classes),) * 3))
    write_dataset(Path("mine"), classes, train=1, test=1)
    assert f"copy with the standard {checked}." in acmap("data", "verify", f"{name}=mine").out
    assert (f"{name}=PATH" in acmap("data", "verify", "mine").out) == ("classes" in checked)
    assert "is not a copy of ImageNet-R" in refusal("data", "verify", "imagenet-r=mine")


def test_a_suite_finds_its_copy_beside_itself(copy, backbone):
    Path("suites").mkdir()
    Path("suites/mine.toml").write_text(
        'extends = "paper"\nseeds = [1]\ndatasets = [{name = "CIFAR-100=../my cifar", splits = "B0-Inc50"}]'
    )
    planned = acmap("sweep", "suites/mine.toml", "--dry-run", "--method", "simplecil", "--backbone", backbone, "--json")
    assert (planned.json["missing"], planned.json["image_passes"]) == ([], 300)
