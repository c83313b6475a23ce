"""Datasets whose labels are in a table."""

import csv
import io
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow
import pytest
from commands import acmap, refusal, run, set_flags
from hypothesis import given
from hypothesis import strategies as st
from trees import KINDS, by_kind, files_of, lines, opened, put, tree, write_parquet

from acmap import UserError
from acmap.datasets.readers import parquet


@pytest.mark.parametrize("inner", ["", "images/"])
def test_a_hugging_face_image_folder(inner):
    made = {}
    for split, images in (("train", 5), ("test", 2)):
        made[split] = tree(f"hub/data/{split}/{inner}{{serial}}.png", images)
        lines(f"hub/data/{split}/metadata.csv", ["file_name,label", *(f"{inner}{p.name},{k}" for p, k in made[split])])
    dataset = opened("hub")
    assert all(files_of(dataset, split) == by_kind(rows) for split, rows in made.items())


def test_hugging_faces_parquet(backbone):
    names = json.dumps({"info": {"features": {"fine_label": {"names": KINDS}}}})
    for split, images in (("train", 20), ("test", 8)):
        write_parquet(f"hub/data/{split}-00000-of-00001.parquet", images, {"huggingface": names})
    assert (opened("hub").classes, opened("hub").counts) == (KINDS, (4, 20, 8))
    assert run("hub", backbone, method="simplecil").json["final"] > 25


def test_a_parquet_files_pixels_are_never_all_in_memory(monkeypatch):
    images, held, digest = [bytes([n % 256, n // 256]) * 50_000 for n in range(600)], [], parquet.hashlib.sha256
    pyarrow.parquet.write_table(
        pyarrow.table({"image": images}), "big.parquet", use_dictionary=False, write_batch_size=4
    )
    monkeypatch.setattr(
        parquet.hashlib, "sha256", lambda *data: held.append(pyarrow.total_allocated_bytes()) or digest(*data)
    )
    assert len(parquet.embedded_samples(Path("big.parquet").absolute(), "image")) == 600
    assert max(held) < sum(map(len, images)) / 3


def test_kaggles_labels_without_suffixes_beside_an_unlabelled_test_folder():
    rows = tree("kaggle/train/{serial:06x}.jpg", 5)
    tree("kaggle/test/a{serial:05x}.jpg", 5)
    lines("kaggle/labels.csv", ["id,breed", *(f"{path.stem},{kind}" for path, kind in rows)])
    lines("kaggle/sample_submission.csv", ["id,breed", *(f"a{n:05x},ant" for n in range(20))])
    dataset = opened("kaggle")
    assert (dataset.classes, dataset.counts) == (KINDS, (4, 16, 4))
    assert "20 image(s) have no label" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("labels.csv", "file,label,split", "{file},{kind},{split}"),
        ("labels.csv", "\ufeffSplit;Class;Path\r", "{split}; {kind};images\\{file}\r"),
        ("labels.csv", ",image,species,is_train", "{n},/home/someone/data/images/{file},{kind},{trains}"),
        ("labels.tsv", "file\tlabel\tset", "{file}\t{kind}\t{split}"),
        ("labels.csv", "", "images/{file},{kind},{split}"),
        ("meta.jsonl", "", '{{"file_name": "{file}", "label": "{kind}", "split": "{split}"}}'),
    ],
)
def test_one_flat_folder_and_a_table_with_the_split(name, header, row):
    rows = tree("data/images/{serial}.png", 5)
    cells = [
        {"file": p.name, "kind": k, "n": n, "split": "train" if n < 12 else "test", "trains": int(n < 12)}
        for n, (p, k) in enumerate(rows)
    ]
    lines(f"data/{name}", [header, *(row.format(**each) for each in cells)])
    dataset = opened("data")
    assert (files_of(dataset, "train"), files_of(dataset, "test")) == (by_kind(rows[:12]), by_kind(rows[12:]))


def test_lists_of_path_and_label_over_domains():
    for domain in ("clipart", "real", "sketch"):
        rows = [
            f"{path.relative_to('net')} {KINDS.index(k)}" for path, k in tree(f"net/{domain}/{{kind}}/{{n}}.jpg", 5)
        ]
        lines(f"net/{domain}_train.txt", rows[:12])
        lines(f"net/{domain}_test.txt", rows[12:])
    assert (opened("net").classes, opened("net").counts) == (KINDS, (4, 36, 24))
    assert opened("net", labels="real_*.txt").counts == (4, 12, 8)


def test_tiny_imagenet_as_it_is_downloaded():
    tree("tiny/train/{kind}/images/{kind}_{n}.JPEG", 6), tree("tiny/test/images/test_{serial}.JPEG", 3)
    rows = tree("tiny/val/images/val_{serial}.JPEG", 3)
    lines("tiny/val/val_annotations.txt", [f"{path.name}\t{kind}\t0\t0\t9\t9" for path, kind in rows])
    lines("tiny/train/ant/ant_boxes.txt", ["ant_0.JPEG\t0\t0\t9\t9"])
    assert opened("tiny").counts == (4, 24, 12) and files_of(opened("tiny"), "test") == by_kind(rows)


def test_listed_classes_beside_masks():
    rows = tree("pets/images/{kind}_{n}.jpg", 5)
    tree("pets/annotations/trimaps/{kind}_{n}.png", 5)
    assert "masks, not a class" in refusal("data", "verify", "./pets")
    lines("pets/annotations/trainval.txt", [f"{path.stem} {KINDS.index(kind) + 1} 1 1" for path, kind in rows])
    dataset = opened("pets")
    assert dataset.counts == (4, 16, 4) and all("/images/" in s.path for each in dataset.train for s in each)


def test_a_table_that_covers_only_part_must_be_named(backbone):
    rows = tree("data/images/{serial}.png", 10)
    lines("data/labels.csv", ["file,label", *(f"{path.name},{kind}" for path, kind in rows[:20])])
    assert "--set labels=FILE" in refusal("data", "verify", "./data")
    assert "4 classes, 16 training" in acmap("data", "verify", "./data", "--set", "labels=labels.csv").out
    assert (
        run("./data", backbone, labels="data/labels.csv").json["id"]
        == run("./data", backbone, labels="labels.csv").json["id"]
    )
    assert "Learned 4" in acmap("learn", "model", "data", "--backbone", backbone, *set_flags(labels="labels.csv")).out


def test_a_choice_of_label_columns_is_the_users():
    rows = tree("data/images/{serial}.png", 5)
    lines("data/t.csv", ["file,fine_label,coarse_label", *(f"{p.name},{k},{k < 'c'}" for p, k in rows)])
    assert "label_column" in refusal("data", "verify", "./data")
    assert opened("data", label_column="coarse_label").classes == ["False", "True"]


@pytest.mark.parametrize(("more", "message"), [("0.png,bee", "is listed as"), ("gone.png,bee", "gone.png")])
def test_a_wrong_row_is_named(more, message):
    lines("data/labels.csv", ["file,label", *(f"{p.name},{k}" for p, k in tree("data/images/{serial}.png", 5)), more])
    assert message in refusal("data", "verify", "./data")


@pytest.mark.parametrize("slip", ["Ant", "ant.", "\uff41nt"])
def test_labels_that_look_alike_are_warned_of(slip):
    rows = [f"{path.name},{kind}" for path, kind in tree("data/images/{serial}.png", 5)]
    lines("data/labels.csv", ["file,label", rows[0].replace("ant", slip), *rows[1:]])
    assert "look alike" in " ".join(opened("data").notes)


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flat")
    return folder, [put(folder / "images" / f"{name}.png") for name in ("a", "b c", "d,e", "é", "7", "f.g")]


LABELS = st.text("abé 猫,;\"'=1", min_size=1, max_size=4).map(str.strip).filter(bool)


@given(
    st.lists(LABELS, min_size=2, max_size=2, unique=True),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.permutations(range(3)),
    st.booleans(),
)
def test_any_written_table_is_read_back(flat, labels, delimiter, newline, order, mark):
    folder, files = flat
    rows = [[file.name, labels[n % 2], "train" if n < 4 else "test"] for n, file in enumerate(files)]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=newline)
    writer.writerows([row[at] for at in order] for row in [["file", "label", "split"], *rows])
    (folder / "labels.csv").write_text(text.getvalue(), "utf-8-sig" if mark else "utf-8", newline="")
    assert files_of(opened(folder), "train") == {label: set(files[n:4:2]) for n, label in enumerate(labels)}


CELLS = st.sampled_from(["a.png", "images/7.png", "7", "label", "split", "train", "x", "", '"', "../", "\0", "{}"])


@given(
    st.lists(st.lists(CELLS, max_size=4).map(",".join), max_size=6).map("\n".join).map(str.encode)
    | st.binary(max_size=30),
    st.sampled_from(["csv", "txt", "jsonl", "parquet"]),
)
def test_any_table_gives_a_dataset_or_a_clear_error(flat, content, suffix):
    with tempfile.TemporaryDirectory() as place, suppress(UserError):
        (table := Path(place, f"t.{suffix}")).write_bytes(content)
        dataset = opened(flat[0], labels=str(table))
        assert len(dataset.classes) > 1 and all(samples[0].read() for samples in dataset.train)


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("meta.csv", "file,photographer,split", "{path},{other},{split}"),
        ("results/test_predictions.csv", "file,label", "{path},bee"),
        ("test_errors.txt", "", "{path} {kind}"),
        ("notes.txt", "", "# {path}, is blurred"),
    ],
)
def test_a_stray_table_leaves_sound_class_folders_alone(name, header, row):
    rows = tree("data/{kind}/{n}.png", 5)
    before = opened("data").fingerprint
    cells = [
        {"path": p.relative_to("data"), "kind": k, "other": "xyz"[n % 3], "split": ["train", "test"][n > 12]}
        for n, (p, k) in enumerate(rows)
    ]
    lines(f"data/{name}", [header, *(row.format(**each) for each in cells[: 20 if "split" in header else 6])])
    assert opened("data").fingerprint == before


def test_an_unlabelled_test_table_gets_no_labels_from_another_column():
    lines(
        "data/train.csv",
        [
            "id,label,site",
            *(f"{p.stem},{k},{'xy'[n > 9]}" for n, (p, k) in enumerate(tree("data/train/{serial}.png", 5))),
        ],
    )
    lines("data/test.csv", ["id,site", *(f"{p.stem},x" for p, _ in tree("data/test/t{serial}.png", 2))])
    assert (opened("data").classes, opened("data").counts) == (KINDS, (4, 16, 4))


def test_numbered_classes_have_one_name_in_all_tables():
    for split, pattern in (("train", "{kind}/{n}"), ("val", "v{serial}")):
        rows = tree(f"data/{split}/{pattern}.png", 3)
        lines(f"data/{split}.txt", [f"{path.relative_to(f'data/{split}')} {KINDS.index(kind)}" for path, kind in rows])
    assert files_of(opened("data"), "test") == by_kind(rows)


def test_one_hot_labels_and_fastais_split():
    rows = tree("data/images/{serial}.png", 3)
    cells = [
        [path.name, *(str(int(kind == each)) for each in KINDS), str(n >= 8)] for n, (path, kind) in enumerate(rows)
    ]
    lines("data/classes.csv", map(",".join, [["filename", *KINDS, "is_valid"], *cells]))
    assert files_of(opened("data"), "test") == by_kind(rows[8:])


def test_two_versions_in_one_repository_are_not_merged():
    for name in ("160px/train-00000-of-00002", "160px/train-00001-of-00002", "320px/train-00000-of-00001"):
        write_parquet(f"hub/{name}.parquet", 20)
    assert "labels=320px/*" in refusal("data", "verify", "./hub") and opened("hub", labels="160px/*").counts == (
        4,
        32,
        8,
    )
