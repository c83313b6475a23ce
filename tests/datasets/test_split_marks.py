"""No image that is marked for testing or validation is trained on, unless the user is told."""

import csv
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pyarrow
import pytest
from commands import acmap, refusal, run
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from trees import KINDS, by_kind, files_of, lines, opened, put, tree

from acmap import UserError
from acmap.support.documents import parse_assignments

SPELLINGS = {
    "train": ["train", "Train", "TRAINING", "train_set", "trainval"],
    "val": ["val", "Valid", "validation", "dev", "VAL_1"],
    "test": ["test", "Testing", "eval", "holdout", "held_out", "PublicTest", "TEST set", "query"],
}
MARKS = st.fixed_dictionaries({split: st.sampled_from(names) for split, names in SPELLINGS.items()})
YES_AND_NO = st.sampled_from([("1", "0"), ("True", "False"), ("yes", "no"), ("x", ""), ("1.0", "0.0"), ("ja", "nein")])
ROWS = [
    (kind, split, n)
    for kind in KINDS[:2]
    for split, count in (("train", 4), ("val", 2), ("test", 2))
    for n in range(count)
]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    return [put(folder / f"{number}.png") for number in range(len(ROWS))]


def place(pictures, paths):
    for picture, path in zip(pictures, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(picture, path)
    return paths


def check(root, paths, signs, evaluate_on):
    """`signs` are the words by which a message could name the marks."""
    try:
        dataset = opened(root, evaluate_on=evaluate_on)
    except UserError:
        return "refused"
    trained = {Path(sample.path) for samples in dataset.train for sample in samples}
    leaked = trained & {path for path, (_, split, _) in zip(paths, ROWS, strict=True) if split != "train"}
    said = " ".join(dataset.notes).replace(str(root), "")
    assert not leaked or any(sign in said for sign in signs), (sorted(leaked), said)
    assert opened(root, evaluate_on=evaluate_on, **dataset.read_as.settings).fingerprint == dataset.fingerprint
    return "told" if leaked else "kept out"


@settings(max_examples=150)
@given(
    MARKS,
    st.sampled_from(["split", "Set", "stage", "fold", "usage", "which", "Data Partition"]),
    st.none() | st.tuples(st.sampled_from(["is_{}", "{}", "in {} set", "{}Flag", "for_{}_only"]), YES_AND_NO),
    st.sampled_from(["test", "val"]),
)
def test_marks_in_a_table(pictures, marks, heading, flags, evaluate_on):
    with tempfile.TemporaryDirectory() as root:
        paths = place(pictures, [Path(root, "images", f"{number}.png") for number in range(len(ROWS))])
        headings = [flags[0].format(marks[split]) for split in ("val", "test")] if flags else [heading]
        rows = [["file", "label", *headings]]
        for path, (kind, split, _) in zip(paths, ROWS, strict=True):
            cells = [flags[1][split != each] for each in ("val", "test")] if flags else [marks[split]]
            rows.append([path.name, kind, *cells])
        with Path(root, "table.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        check(root, paths, headings, evaluate_on)


@settings(max_examples=150)
@given(
    MARKS,
    st.sampled_from(
        [
            "{mark}/{kind}/{n}",
            "{kind}/{mark}/{n}",
            "{kind}/{mark}_{n}",
            "a/{mark}/b/{kind}/{n}",
            "x_{mark}/{kind}/{n}",
            "lists",
        ]
    ),
    st.sampled_from(["test", "val"]),
)
def test_marks_in_a_tree_or_in_lists(pictures, marks, pattern, evaluate_on):
    with tempfile.TemporaryDirectory() as root:
        levels = "{kind}/{n}" if pattern == "lists" else pattern
        names = [levels.format(mark=marks[split], kind=kind, n=n) + ".png" for n, (kind, split, _) in enumerate(ROWS)]
        paths = place(pictures, [Path(root, name) for name in names])
        for split, mark in marks.items() if pattern == "lists" else ():
            lines(Path(root, f"{mark}.txt"), [name for name, row in zip(names, ROWS, strict=True) if row[1] == split])
        check(root, paths, [marks["val"], marks["test"]], evaluate_on)


def table(headings, cells):
    rows = tree("data/images/{serial}.png", 6)
    lines(
        "data/t.csv",
        [f"file,{headings}", *(f"{path.name},{cells(kind, n // 4)}" for n, (path, kind) in enumerate(rows))],
    )
    return rows


def answers(message):
    return [parse_assignments(shlex.split(line)[1::2]) for line in re.findall(r"- (--set .*)", message)]


@pytest.mark.parametrize(
    ("headings", "marks"),
    [
        ("is_valid,is_test", ["0,0", "1,0", "0,1"]),
        ("isTrain,isVal,isTest", ["y,n,n", "n,y,n", "n,n,y"]),
        ("is_train,is_valid", ["1,0", "0,1", "0,0"]),
        ("split,is_valid", ["train,False", "train,True", "test,False"]),
        ("phase", ["train", "eval", "test"]),
    ],
)
def test_every_mark_of_a_row_counts(headings, marks):
    rows = table(f"label,{headings}", lambda kind, n: f"{kind},{marks[max(0, n - 3)]}")
    assert files_of(opened("data"), "train") == by_kind(rows[:16]) and files_of(opened("data"), "test") == by_kind(
        rows[20:]
    )
    assert files_of(opened("data", evaluate_on="val"), "test") == by_kind(rows[16:20])


def test_a_column_that_is_partly_a_split_is_asked_about():
    rows = table("label,fold", lambda kind, n: f"{kind},{'test' if n > 3 else n}")
    used, ignored = answers(refusal("data", "verify", "./data"))
    assert files_of(opened("data", **used), "test") == by_kind(rows[16:]) and ignored == {"split_column": "none"}
    assert files_of(opened("data", split_column="fold", test_values=[0, "test"]), "train") == by_kind(rows[4:16])
    assert "no row has '9'" in refusal(
        "data", "verify", "./data", "--set", "split_column=fold", "--set", "test_values=9"
    )


def test_two_splits_are_asked_about():
    rows = table("label,a,b", lambda kind, n: f"{kind},{['train', 'test'][n == 0]},{['train', 'test'][n == 5]}")
    first, second = answers(refusal("data", "verify", "./data"))
    assert [files_of(opened("data", **each), "test") for each in (first, second)] == [
        by_kind(rows[:4]),
        by_kind(rows[20:]),
    ]


@pytest.mark.parametrize("other", ["age_category", "weather class", "site"])
def test_a_word_in_its_heading_does_not_make_a_column_the_labels(other):
    table(f"diagnosis,{other}", lambda kind, n: f"{kind},{'uv'[n % 2]}")
    offered = answers(refusal("data", "verify", "./data"))
    assert [opened("data", **each).classes for each in offered] == [KINDS, ["u", "v"]]


def test_a_result_says_how_its_dataset_was_read(backbone):
    table("ClassId,site,part", lambda kind, n: f"{kind},{'uv'[n % 2]},{['train', 'test'][n > 3]}")
    dataset = run("./data", backbone, method="simplecil").json["dataset"]
    assert "ClassId in t.csv" in dataset["read_as"]["classes"] and "part" in dataset["read_as"]["split"]
    assert "Not used: the column(s) site" in " ".join(dataset["notes"])
    pin = shlex.split(re.search("To pin this reading: (.*)", acmap("data", "verify", "./data").out)[1])
    lines("data/more.csv", ["file,label,split", "0.png,other,test"])
    assert run("./data", backbone, *pin, method="simplecil").json["dataset"]["fingerprint"] == dataset["fingerprint"]


def test_the_pin_of_class_folders_beside_a_list_of_held_out_images():
    tree("tiny/train/{kind}/images/{n}.JPEG", 3), tree("tiny/test/images/{serial}.JPEG", 1)
    lines(
        "tiny/val/val_annotations.txt", [f"{p.name}\t{kind}" for p, kind in tree("tiny/val/images/v{serial}.JPEG", 2)]
    )
    dataset = opened("tiny")
    assert (
        dataset.counts == (4, 12, 8) and opened("tiny", **dataset.read_as.settings).fingerprint == dataset.fingerprint
    )


SCENES = ["a/abbey", "a/arch", "c/canyon", "c/church/indoor", "c/church/outdoor", "l/library/indoor"]


def test_a_class_can_be_a_path():
    paths = [put(f"sun/{scene}/{n}.jpg").relative_to("sun") for n in range(5) for scene in SCENES]
    [layout, _] = re.findall("'layout=(.+?)'", refusal("data", "verify", "./sun"))
    assert opened("sun", layout=layout).classes == [scene[2:] for scene in SCENES]
    lines("sun/Training_01.txt", [f"/{path}" for path in paths[:18]])
    lines("sun/Testing_01.txt", [f"/{path}" for path in paths[18:]])
    assert (opened("sun").classes, opened("sun").counts) == (SCENES, (6, 18, 12))


def test_folders_of_one_name_at_one_depth_are_one_class_with_a_word():
    paths = [path.relative_to("net") for domain in "xy" for path, _ in tree(f"net/{domain}/{{kind}}/{{n}}.jpg", 3)]
    lines("net/all.txt", paths)
    dataset = opened("net", labels="all.txt")
    assert dataset.classes == KINDS and "label_column=folders" in " ".join(dataset.notes)
    assert len(opened("net", labels="all.txt", label_column="folders").classes) == 8


def test_a_list_gives_the_classes_of_an_unsorted_folder():
    lines("net/train.txt", [f"{kind}/{path.name}" for path, kind in tree("net/train/{kind}/{serial}.jpg", 3)])
    rows = tree("net/val/v{serial}.jpg", 2)
    lines("net/eval.txt", [f"{kind}/{path.name}" for path, kind in rows])
    assert files_of(opened("net", labels=["train.txt", "eval.txt"]), "test") == by_kind(rows)


def test_parquet_whose_images_are_paths():
    rows = tree("hub/images/{serial}.png", 3)
    kind = pyarrow.struct([("bytes", pyarrow.binary()), ("path", pyarrow.string())])
    for split, part in (("train", rows[:8]), ("test", rows[8:])):
        images = pyarrow.array([{"path": path.name} for path, _ in part], kind)
        parquet.write_table(pyarrow.table({"image": images, "label": [k for _, k in part]}), f"hub/{split}.parquet")
    assert files_of(opened("hub"), "test") == by_kind(rows[8:])


@pytest.mark.parametrize("make", [lambda test, val: val.symlink_to(test), shutil.copytree], ids=["link", "copy"])
def test_validation_images_that_are_the_test_images(own_shapes, make):
    make(own_shapes / "test", own_shapes / "val")
    assert "32 validation image(s) are test images too" in " ".join(opened(own_shapes, evaluate_on="val").notes)
