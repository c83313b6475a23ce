"""Trees whose top folders are not the classes, `layout`, leaks, and formats that are not read."""

import re
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
from commands import acmap, refusal, run
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny import picture
from trees import KINDS, by_kind, files_of, lines, opened, put, tree

from acmap import UserError
from acmap.datasets.decoding import decode


def offered(message):
    return re.search("'layout=(.+?)'", message)[1]


@pytest.mark.parametrize(
    ("trees", "cause", "counts"),
    [
        ({"train_set/{kind}": 5, "eval_set/{kind}": 2}, "splits, not classes", (4, 20, 8)),
        ({"train_mini/{kind}": 5, "val/{kind}": 2}, "splits, not classes", (4, 20, 8)),
        ({"part_1/{kind}": 5, "part_2/{kind}": 5}, "shards, not classes", (4, 32, 8)),
        ({"images/{kind}": 5, "masks/{kind}": 5}, "masks, not a class", (4, 16, 4)),
        ({"{kind}": 5, "garden/{kind}": 5}, "holds the other classes again", (4, 16, 4)),
    ],
)
def test_a_plainly_wrong_reading_stops_and_offers_the_layout_that_fits(trees, cause, counts):
    for place, images in trees.items():
        tree(f"data/{place}/{{n}}.png", images)
    message = refusal("data", "verify", "./data")
    dataset = opened("data", layout=offered(message))
    assert cause in message and (dataset.classes, dataset.counts) == (KINDS, counts)


@pytest.mark.parametrize(
    ("folders", "cause"), [(["cars_train", "cars_test"], "splits, not classes"), (["images"], "one class to benchmark")]
)
def test_flat_folders_are_no_classes(folders, cause):
    for folder in folders:
        tree(f"data/{folder}/{{serial}}.jpg", 2)
    lines("data/devkit/cars_train_annos.mat", ["MATLAB"])
    message = refusal("data", "verify", "./data")
    assert cause in message and "cars_train_annos.mat" in message


@pytest.mark.parametrize(
    ("trees", "counts"),
    [
        ({"Home/Art/{kind}": 5, "Home/Real World/{kind}": 5}, (4, 32, 8)),
        (
            {f"{split}/{domain}/{{kind}}": n for split, n in (("train", 4), ("test", 2)) for domain in ("a", "b")},
            (4, 32, 16),
        ),
        ({"amazon/images/{kind}": 5, "webcam/images/{kind}": 5}, (4, 32, 8)),
        ({"{kind}/train": 5, "{kind}/test": 2}, (4, 20, 8)),
    ],
)
def test_of_two_readings_the_released_one_stands_with_a_warning(backbone, trees, counts):
    for place, images in trees.items():
        tree(f"data/{place}/{{n}}.png", images)
    ended = run("./data", backbone, method="simplecil")
    layout = offered(" ".join(ended.json["dataset"]["notes"]))
    acmap("report", "out/run")
    assert layout == offered(ended.err) and f"layout={layout}" in Path("out/run/report/index.html").read_text()
    assert (opened("data", layout=layout).classes, opened("data", layout=layout).counts) == (KINDS, counts)
    assert sorted(run("./data", backbone, method="simplecil", layout=layout).json["class_order"]) == KINDS


@pytest.mark.parametrize("names", [["train", "bus", "test_tube"], ["mask", "no mask"], ["batch", "part", "fold"]])
def test_classes_with_such_names_are_still_classes(names):
    for label, name in enumerate(names):
        for number in range(3):
            put(f"data/{name}/{number}.png", label)
    assert opened("data").classes == sorted(names) and len(opened("data").notes) == 1


@pytest.mark.parametrize("lists", [["CUB/train_test_split.txt", "CUB/image_class_labels.txt"], ["splits/r_train.yaml"]])
def test_unused_split_lists_are_named(lists):
    tree("data/CUB/images/{kind}/{n}.jpg", 5)
    for name in lists:
        lines(f"data/{name}", [f"{n} {n % 2}" for n in range(1, 21)])
    dataset = opened("data")
    assert dataset.classes == KINDS and all(name in " ".join(dataset.notes) for name in lists)


def test_tiny_imagenet_with_its_val_sorted():
    tree("tiny/train/{kind}/images/{n}.JPEG", 6), tree("tiny/test/images/{serial}.JPEG", 3)
    rows = tree("tiny/val/{kind}/{n}.JPEG", 3)
    assert opened("tiny").counts == (4, 24, 12) and files_of(opened("tiny"), "test") == by_kind(rows)


def test_a_layout_can_read_the_class_from_file_names():
    rows = tree("pets/images/{kind}_{n}.jpg", 1)
    assert files_of(opened("pets", layout="images/{class}_*"), "train") == by_kind(rows)


@pytest.mark.parametrize(("layout", "message"), [("{split}/*", "write {class} once"), ("x/{class}", "fits no image")])
def test_a_wrong_layout(shapes, layout, message):
    assert message in refusal("data", "verify", shapes, "--set", f"layout={layout}")


@given(st.permutations(["{class}", "{split}", "*", "fixed [1]"]), st.integers(0, 2))
def test_any_order_of_levels_is_read_by_its_layout(levels, wrappers):
    with tempfile.TemporaryDirectory() as root:
        made = {}
        for split in ("train", "test"):
            place = "/".join(levels).replace("{class}", "{kind}").replace("{split}", split).replace("*", "any{n}")
            made[split] = tree(f"{root}/{'wrap/' * wrappers}{place}/1.png", 2)
        dataset = opened(root, layout="/".join(levels))
        assert all(files_of(dataset, split) == by_kind(rows) for split, rows in made.items())


@given(
    st.lists(st.sampled_from(["{class}", "{split}", "*", "**", "/", "(", "{", "train", "..", "\\"]), max_size=6).map(
        "".join
    )
)
def test_any_layout_gives_a_dataset_or_a_clear_error(shapes, layout):
    ended = acmap("data", "verify", shapes, "--set", f"layout='{layout}'")
    assert "classes" in ended.out if ended.code == 0 else ended.code == 2 and "Error: " in ended.err


def test_copies_of_training_images_are_counted_and_named(backbone):
    for path, kind in tree("data/train/{kind}/{n}.png", 5)[:8]:
        shutil.copy(path, put(f"data/test/{kind}/copy{path.name}"))
    [note] = run("./data", backbone).json["dataset"]["notes"]
    assert note.startswith("8 test image(s) are byte copies") and "test/bee/copy1.png = train/bee/1.png" in note


def test_so_are_copies_that_the_hold_out_parts():
    for path, _ in tree("data/{kind}/0.png", 1):
        shutil.copy(path, path.with_name("1.png"))
    assert "4 held-out test image(s) are byte copies" in opened("data").notes[-1]


def test_formats_that_are_not_read_are_refused_by_name():
    np.savez("medmnist.npz", train_images=np.zeros((2, 4, 4)))
    lines("cifar-10-batches-py/data_batch_1", ["pickled"])
    with tarfile.open("cifar-10-python.tar.gz", "w:gz") as tar:
        tar.add("cifar-10-batches-py")
    for path, name in (("medmnist.npz", "numpy.load"), ("cifar-10-python.tar.gz", "CIFAR-10 archive")):
        assert all(part in refusal("data", "verify", path) for part in (name, "train/CLASS"))


def test_a_float_image_with_a_stray_value_keeps_its_range():
    ramp = np.linspace(0, 1, 256, dtype="f4").reshape(16, 16)
    Image.fromarray(ramp).save("in range.tif")
    ramp[-1, -1] = 1.02
    Image.fromarray(ramp).save("stray.tif")
    assert all(
        np.asarray(decode(Path(name)))[..., 0].flatten().tolist() == list(range(256))
        for name in ("in range.tif", "stray.tif")
    )


@pytest.mark.parametrize("kind", ["u1", "u2"])
def test_transparent_grey_is_white(kind):
    Image.fromarray(np.zeros((2, 2), kind)).save("a.png", transparency=0)
    assert decode(Path("a.png")).getpixel((0, 0)) == (255, 255, 255)


def test_a_colour_profile_is_ignored():
    Image.new("RGB", (2, 2), (255, 0, 0)).save("a.png", icc_profile=b"any profile")
    assert decode(Path("a.png")).getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize(("scale", "warns"), [(16, True), (257, False)])
def test_sixteen_bit_images_that_use_little_of_their_range(scale, warns):
    for path, kind in tree("data/{kind}/{n}.png", 2):
        Image.fromarray(np.asarray(picture(KINDS.index(kind), int(path.stem)))[..., 0].astype("u2") * scale).save(path)
    assert ("little of their range" in " ".join(opened("data").notes)) == warns


def test_an_image_that_changes_after_it_was_named_is_refused(own_shapes):
    sample = opened(own_shapes).test[0][0]
    put(sample.path)
    with pytest.raises(UserError, match="has changed"):
        sample.read()
