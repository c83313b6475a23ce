"""Users' own folders, as they really look."""

import io
import pickle
import shutil
import tarfile
import tempfile
import unicodedata
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import acmap, numbers, refusal, results_in, run, set_flags, work_here, write_suite
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny import picture, write_classes, write_dataset, zip_folder
from trees import opened

from acmap import Model, UserError
from acmap.datasets import archives, decoding
from acmap.datasets.decoding import decode
from acmap.datasets.images import Images
from acmap.datasets.sources import open_dataset

NAMES = ["=1+1", "a <b> & c_d 5%", "café", "plain", "zoë", "猫"]


def encoded(image, kind="PNG"):
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = write_dataset(tmp_path_factory.mktemp("clean") / "pets", NAMES)
    for file in folder.glob("*/*/img?00.png"):
        Image.open(file).convert("L").convert("RGB").save(file)
    return folder


@pytest.fixture(scope="module")
def messy(clean, tmp_path_factory):
    top = tmp_path_factory.mktemp("messy")
    root = top / "content" / "wrapper" / "pets v2"
    for number, file in enumerate(sorted(clean.glob("*/*/*"))):
        split, name = file.parts[-3:-1]
        folder = root / "Train" / name if split == "train" else root / "VAL" / unicodedata.normalize("NFD", name)
        (folder / "more").mkdir(parents=True, exist_ok=True)
        image, stem = Image.open(file), (folder / "more" if number % 4 == 0 else folder) / file.stem.upper()
        if file.stem.endswith("00"):
            grey = np.asarray(image.convert("L"))
            Image.fromarray(grey.astype(np.uint16) * 257 if number % 3 else grey).save(f"{stem}.png")
        else:
            end, mode, kind = [
                ("PNG", "RGBA", "PNG"),
                ("jpg", "RGB", "PNG"),
                ("bmp", "RGB", "BMP"),
                ("TIF", "RGB", "TIFF"),
            ][number % 4]
            image.convert(mode).save(f"{stem}.{end}", kind)
        for junk in (".DS_Store", "Thumbs.db", f"._{file.name}", "notes.txt"):
            (folder / junk).write_text("junk")
    write_classes(root / "Train", [".ipynb_checkpoints", "__MACOSX"], 1)
    write_classes(top / "content", ["__MACOSX"], 1)
    return zip_folder(top / "content", top / "Pets.ZIP")


@pytest.mark.parametrize("method", ["simplecil", "acmap"])
def test_a_messy_copy_gives_the_clean_accuracies(clean, messy, backbone, method):
    expected, found = (run(data, backbone, method=method).json for data in (clean, messy))
    assert numbers(found) == numbers(expected)
    assert found["class_order"] == expected["class_order"] and sorted(found["class_order"]) == NAMES


def test_a_sweep_reads_the_messy_copy_alike(clean, messy, backbone):
    work_here(write_suite("suite.toml", backbone, [clean, messy], ["ease"]))
    first, second = results_in("out")
    assert numbers(first) == numbers(second)


def test_learn_and_predict_read_the_messy_copy_alike(clean, messy, backbone):
    def predictions(model, data):
        assert acmap("learn", model, data, "--backbone", backbone, *set_flags()).code == 0
        return sorted((each["score"], each["label"]) for each in acmap("predict", model, data, "--json").json)

    expected, found = predictions("first", clean), predictions("second", messy)
    assert len(found) == 60 and [label for _, label in found] == [label for _, label in expected]
    assert [score for score, _ in found] == pytest.approx([score for score, _ in expected], abs=1e-6)


@pytest.mark.parametrize("name", ["Test", "val", "valid", "validation"])
def test_names_of_the_test_split(shapes, own_shapes, name):
    (own_shapes / "test").rename(own_shapes / name)
    assert opened(own_shapes).fingerprint == opened(shapes).fingerprint


def test_test_wins_over_val(shapes, own_shapes):
    write_classes(own_shapes / "val", ["class00"], 1)
    assert opened(own_shapes).fingerprint == opened(shapes).fingerprint and "val" in opened(own_shapes).notes[0]


def test_layouts_from_dataset_sites(shapes, own_shapes):
    write_classes(Path("top"), ["figures"], 1)
    own_shapes = own_shapes.rename("top/shapes")
    (own_shapes / "test").rename(own_shapes / "val")
    write_classes(own_shapes, ["test"], 2)  # unlabelled
    for split in ("train", "test"):
        shutil.copytree(shapes / split, Path("doubled", f"seg_{split}", f"seg_{split}"))
    assert opened("top").fingerprint == opened("doubled").fingerprint == opened(shapes).fingerprint


def test_splits_without_class_folders_are_not_taken_for_classes():
    assert "no class folders" in refusal("data", "verify", write_classes(Path("flat"), ["train", "test"], 2))


def test_a_tar_and_links(shapes, tmp_path):
    for split in ("train", "test"):
        (tmp_path / "linked" / split).mkdir(parents=True)
        for folder in (shapes / split).iterdir():
            (tmp_path / "linked" / split / folder.name).symlink_to(folder)
    archive = shutil.make_archive("shapes", "gztar", shapes.parent, shapes.name)
    assert opened(archive).fingerprint == opened("linked").fingerprint == opened(shapes).fingerprint


def test_classes_sort_as_plain_text():
    assert opened(write_dataset(Path("numbered"), ["2", "10", "100"])).classes == ["10", "100", "2"]


def test_with_no_split_a_benchmark_holds_images_out_and_learn_uses_all(backbone):
    flat = write_classes(Path("flat"), ["a", "b", "train"], 10)
    ended = run(flat, backbone, method="simplecil")
    assert "held out" in ended.err and "held out" in ended.json["dataset"]["notes"][0]
    dataset = opened(flat)
    assert [len(each) for each in dataset.test] == [2, 2, 2] and not set(dataset.test[0]) & set(dataset.train[0])
    acmap("learn", "model", flat, "--backbone", backbone, "--method", "simplecil", "--set", "image_size=16")
    method = Model("model")._scorer().method
    every = [Images(train + test) for train, test in zip(dataset.train, dataset.test, strict=True)]
    torch.testing.assert_close(
        method.prototypes, torch.cat([method.bench.features(each, [None]).mean(0) for each in every])
    )


@pytest.mark.parametrize(
    ("name", "mode", "colour", "seen"),
    [
        ("a.png", "L", 77, (77, 77, 77)),
        ("a.png", "1", 1, (255, 255, 255)),
        ("a.gif", "RGB", (10, 200, 30), (10, 200, 30)),
        ("a.png", "RGBA", (0, 0, 0, 0), (255, 255, 255)),
        ("a.tif", "CMYK", (255, 0, 0, 0), (0, 255, 255)),
        ("a.png", "I;16", 100 * 257, (100, 100, 100)),
        ("a.webp", "RGB", (10, 200, 30), (10, 200, 30)),
        ("a.JPEG", "RGB", (10, 200, 30), (10, 200, 30)),
    ],
)
def test_modes_and_kinds_give_what_a_viewer_shows(name, mode, colour, seen):
    Image.new(mode, (8, 8), colour).save(name)
    assert decode(Path(name)).getpixel((4, 4)) == pytest.approx(seen, abs=2)


def test_exif_rotation_is_followed_except_for_the_papers_data():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save("a.jpg", exif=exif)
    assert (decode(Path("a.jpg")).size, decode(Path("a.jpg"), as_papers_do=True).size) == ((4, 8), (8, 4))


def test_a_class_without_test_images_shifts_no_label(shapes, own_shapes, backbone):
    shutil.rmtree(own_shapes / "test" / "class00")
    whole, ended = (
        run(data, backbone, split="B0-Inc1", method="simplecil", shuffle=False) for data in (shapes, own_shapes)
    )
    assert "class00" in ended.err and ended.json["top1"][0] is None
    assert ended.json["tasks"][-1]["per_task"] == [None, *whole.json["tasks"][-1]["per_task"][1:]]
    assert acmap("report", "out/run").code == 0


@pytest.fixture
def spoilt(own_shapes, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 10_000)
    folder = own_shapes / "train" / "class01"
    bad = {"cut.jpg": encoded(picture(0, 0, 64), "JPEG")[:900], "empty.png": b"", "phone.HEIC": b"\0\0\0\x18ftypheic"}
    bad["vast.png"] = encoded(Image.new("1", (200, 200)))
    for name, content in bad.items():
        (folder / name).write_bytes(content)
    return list(bad)


@pytest.mark.parametrize("command", ["run", "sweep", "learn", "verify"])
def test_all_bad_images_are_named_before_any_training(own_shapes, backbone, spoilt, command):
    arguments = {
        "run": ["run", "--method", "acmap", "--dataset", own_shapes, "--split", "B0-Inc2", "--backbone", backbone],
        "sweep": ["sweep", write_suite("suite.toml", backbone, [own_shapes])],
        "learn": ["learn", "model", own_shapes, "--backbone", backbone],
        "verify": ["data", "verify", own_shapes],
    }
    message = refusal(*arguments[command])
    assert all(name in message for name in spoilt)
    assert not Path("out").exists() and not Path("model").exists()


def test_bad_images_can_be_skipped(shapes, own_shapes, backbone, spoilt):
    skipping = run(own_shapes, backbone, "--skip-bad-images").json
    assert numbers(skipping) == numbers(run(shapes, backbone).json) and "Skipped 4" in skipping["dataset"]["notes"][0]
    assert acmap("learn", "model", own_shapes, "--backbone", backbone, "--skip-bad-images", *set_flags()).code == 0
    strict, lenient = (acmap("predict", "model", own_shapes, "--csv", *more) for more in ([], ["--skip-bad-images"]))
    assert (strict.code, lenient.code) == (2, 0) and strict.out == lenient.out and strict.out.count("\n") == 81
    assert all(name in ended.err for name in spoilt for ended in (strict, lenient))


def test_verify_shows_counts_and_every_problem(own_shapes, backbone, spoilt):
    write_classes(own_shapes / "test", ["stray"], 1)
    (own_shapes / "train" / "hollow").mkdir()
    ended = acmap("data", "verify", own_shapes)
    assert ended.code == 2 and "6       4  class03" in ended.out and "6 problem(s)" in ended.err
    for message in (ended.err, run(own_shapes, backbone, "--skip-bad-images").err):
        assert "'stray' is only in the test" in message and "'hollow' has no training" in message
    assert "'hollow' has no training" in refusal("learn", "model", own_shapes, "--skip-bad-images")


def bad_archive(fault, shapes):
    path = zip_folder(shapes, Path("bad.zip"))
    if fault == "web page":
        path.write_text("<!DOCTYPE html><title>Quota exceeded</title>")
    elif fault == "incomplete":
        path.write_bytes(path.read_bytes()[:5000])
    elif fault == "outside":
        with zipfile.ZipFile(path, "a") as zipped:
            zipped.writestr("../x.png", "x")
    elif fault == "link":
        with tarfile.open(path := Path("bad.tar"), "w") as tarred:
            link = tarfile.TarInfo("a.png")
            link.type, link.linkname = tarfile.SYMTYPE, "../../elsewhere"
            tarred.addfile(link)
    return path


@pytest.mark.parametrize("fault", ["web page", "incomplete", "outside", "link", "limit"])
@pytest.mark.parametrize("command", [["data", "verify"], ["learn", "model"]])
def test_a_bad_archive_is_refused_and_leaves_nothing(shapes, monkeypatch, tmp_path, fault, command):
    monkeypatch.setenv("ACMAP_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(archives, "MAX_BYTES", 1000 if fault == "limit" else 10**9)
    assert fault in refusal(*command, bad_archive(fault, shapes))
    assert not list(tmp_path.glob("data/*/*")) and not list(tmp_path.rglob("*.png"))


def test_images_are_held_as_references():
    def bytes_held(side):
        for number in range(8):
            Path(f"{side:03}/{number % 2}").mkdir(parents=True, exist_ok=True)
            picture(0, number, side).save(f"{side:03}/{number % 2}/{number}.png")
        return len(pickle.dumps(opened(f"{side:03}")))

    assert bytes_held(256) == bytes_held(16)


PARTS = st.sampled_from(["train", "Test", "val", "a", "A", "é", "e\u0301", ".x", "__MACOSX", "b.png", " ", "\udcff"])
FILES = st.sampled_from(["1.png", "2.JPG", "3.heic", "notes.txt", "bare"])
CONTENTS = st.just(encoded(picture(0, 0))) | st.binary(max_size=20)


@given(st.lists(st.tuples(st.lists(PARTS, max_size=4), FILES, CONTENTS), max_size=8), st.booleans())
def test_any_folder_gives_a_dataset_or_a_clear_error(files, skip):
    with tempfile.TemporaryDirectory() as root:
        for parts, name, content in files:
            with suppress(OSError):  # Some file systems refuse some of these names.
                Path(root, *parts).mkdir(parents=True, exist_ok=True)
                Path(root, *parts, name).write_bytes(content)
        with suppress(UserError):
            dataset = open_dataset(root, Path(root), skip_bad_images=skip)
            assert dataset.fingerprint and len(set(dataset.classes)) == len(dataset.train) == len(dataset.test) > 0
            assert all(samples and samples[0].read().mode == "RGB" for samples in dataset.train)
