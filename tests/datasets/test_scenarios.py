"""Each scenario's tasks, against cases worked out by hand."""

import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
from commands import ROOT, acmap, refusal
from hypothesis import given
from hypothesis import strategies as st
from trees import KINDS, lines, opened, put, tree

from acmap import UserError
from acmap.datasets.chaining import chained
from acmap.datasets.images import Dataset, FileSample
from acmap.datasets.splits import parse_split
from acmap.datasets.tasks import Selection, make_tasks


def named(classes, train=8, test=2, domains=("",), name="toy"):
    """Its images are only names, such as toy/train/art/c0/3."""

    def samples(split, count):
        paths = ([f"{name}/{split}/{d}/c{c}/{n}" for d in domains for n in range(count)] for c in range(classes))
        return [[FileSample(path, path) for path in own] for own in paths]

    train, test = samples("train", train), samples("test", test)
    domain_of = {each: each.path.split("/")[2] for own in train + test for each in own} if domains[0] else {}
    return Dataset(name, [f"c{c}" for c in range(classes)], train, test, domain_of=domain_of)


def cut(dataset, split, seed=0, **selection):
    return make_tasks(dataset, parse_split(split), seed, Selection(**{"shuffle": False, **selection}))


def counts(tasks, part="train"):
    return [count for task in tasks for count in Counter(getattr(task, part).labels).values()]


def paths(labelled):
    return [sample.path for sample in labelled.images.samples]


def test_tasks_of_given_sizes():
    assert [task.classes for task in cut(named(6), " 3, 1,2")] == [["c0", "c1", "c2"], ["c3"], ["c4", "c5"]]


def test_uneven_tasks_have_shares_that_fall_a_hundredfold():
    # 97 spare classes in shares of 1, 0.1 and 0.01 are 87.4, 8.7 and 0.9.
    sizes = [[len(task.classes) for task in cut(named(100, 1, 1), "uneven-3", seed)] for seed in range(6)]
    assert {tuple(sorted(each)) for each in sizes} == {(2, 10, 88)} and len(set(map(tuple, sizes))) > 1


def test_datasets_in_a_row_keep_their_classes_apart():
    row = chained([named(3, name="first"), named(2, name="second")])
    first, second = cut(row, "datasets", seed=1, shuffle=True)
    assert first.classes == ["first/c0", "first/c2", "first/c1"] and second.classes == ["second/c0", "second/c1"]
    assert [len(task.classes) for task in cut(row, "B0-Inc2")] == [2, 2, 1]


def test_a_long_tail_falls_geometrically_and_keeps_every_test_image():
    ordered = cut(named(5, train=100), "B0-Inc2", imbalance=0.01)
    assert counts(ordered) == [100, 31, 10, 3, 1] and counts(ordered, "test") == [2] * 5
    assert counts(cut(named(3, train=100), "B0-Inc1", imbalance=0.25, train_per_class=20)) == [20, 10, 5]
    shuffled = [counts(cut(named(5, 100), "B0-Inc2", s, imbalance=0.01, imbalance_order="shuffled")) for s in (1, 2)]
    assert sorted(shuffled[0]) == sorted(shuffled[1]) == [1, 3, 10, 31, 100] and shuffled[0] != shuffled[1]


def test_shots_depend_on_the_seed_only_when_asked():
    fixed, drawn = (
        [cut(named(4, 20), "B2-Inc1", s, shots=3, shots_by_seed=by) for s in (1, 2)] for by in (False, True)
    )
    assert counts(drawn[0]) == [20, 20, 3, 3]
    assert paths(fixed[0][1].train) == paths(fixed[1][1].train) and paths(drawn[0][1].train) != paths(drawn[1][1].train)


def test_each_domain_is_a_task_of_all_classes():
    first, second = cut(named(2, 1, 1, ("art", "photo")), "domains", domain_order=["photo", "art"])
    assert paths(first.train) == ["toy/train/photo/c0/0", "toy/train/photo/c1/0"]
    assert paths(second.test) == ["toy/test/art/c0/0", "toy/test/art/c1/0"]
    assert (first.known, second.known, second.class_ids) == ((False, False), (True, True), (0, 1))


@pytest.mark.parametrize(
    ("split", "selection", "cause"),
    [
        ("4,1", {}, "add up to 5, but there are 4"),
        ("2,1", {}, "max_classes=3"),
        ("2,0,2", {}, "a task has no class"),
        ("Uneven-5", {}, "needs 5 classes"),
        ("datasets", {}, "several datasets"),
        ("B0-Inc2", {"imbalance": 0.01}, "none of 16 images"),
        ("domains", {"domain_order": ["art"]}, "each of these once: art, photo"),
        ("domains", {"domain_order": ["art", "foto"]}, "foto"),
    ],
)
def test_a_scenario_that_does_not_fit_the_data_is_refused(split, selection, cause):
    with pytest.raises(UserError, match=cause):
        cut(named(4, domains=("art", "photo")), split, **selection)


@given(
    split=st.sampled_from(["B0-Inc2", "B3-Inc1", "1,4,1", "Uneven-3", "domains", "datasets"]),
    seed=st.integers(0, 2**32 - 1),
    selection=st.fixed_dictionaries(
        {"shuffle": st.booleans(), "shots": st.integers(1, 9), "shots_by_seed": st.booleans()},
        optional={"imbalance": st.floats(0.25, 1), "train_per_class": st.integers(4, 9)},
    ),
)
def test_no_test_image_is_ever_in_a_training_task(split, seed, selection):
    dataset = chained([named(2, name="a"), named(4)]) if split == "datasets" else named(6, domains=("art", "photo"))
    tasks = cut(dataset, split, seed, **selection)
    trained, tested = ([path for task in tasks for path in paths(getattr(task, part))] for part in ("train", "test"))
    assert all("/train/" in path for path in trained) and len(set(trained)) == len(trained)
    assert sorted(tested) == sorted(sample.path for own in dataset.test for sample in own)
    for task in tasks:
        for part in (task.train, task.test):
            assert [p.split("/")[3] for p in paths(part)] == [task.classes[n].split("/")[-1] for n in part.labels]


@pytest.mark.parametrize("evaluate_on", ["test", "val"])
def test_domains_without_a_split_hold_out_images_of_each_class_in_each(evaluate_on):
    for domain in ("art", "photo"):
        tree(f"data/{domain}/{{kind}}/{{n}}.png", 10)
    tested = {path for task in cut(opened("data", layout="{domain}/{class}"), "domains") for path in paths(task.test)}
    tasks = cut(opened("data", layout="{domain}/{class}", evaluate_on=evaluate_on), "domains")
    assert counts(tasks, "test") == [2] * 8 and not tested & {path for task in tasks for path in paths(task.train)}
    assert bool(tested & set(paths(tasks[0].test))) == (evaluate_on == "test")


def test_domains_from_a_tables_column():
    rows = tree("data/{serial}.png", 4)
    table = [f"{p.name},{kind},{'ab'[n // 4 % 2]},{'train' if n < 8 else 'test'}" for n, (p, kind) in enumerate(rows)]
    lines("data/labels.csv", ["file,label,camera,split", *table])
    tasks = cut(opened("data", domain_column="camera"), "domains")
    assert [[Path(path).stem for path in paths(task.train)] for task in tasks] == [list("0123"), list("4567")]


def test_a_domain_that_lacks_a_class_is_refused_before_any_work(backbone):
    tree("data/art/{kind}/{n}.png", 3)
    for kind in KINDS[:3]:
        put(f"data/photo/{kind}/0.png")
    chosen = ["--method", "acmap", "--dataset", "data", "--split", "domains", "--backbone", backbone]
    assert "'photo' has no training image of doe" in refusal("run", *chosen, "--set", "layout={domain}/{class}")
    assert not Path("out").exists()


def domainnet():
    for domain in ("clipart", "infograph", "painting", "quickdraw", "real", "sketch"):
        for split, count in (("train", 2), ("test", 1)):
            rows = tree(f"DomainNet/{domain}/{{kind}}/{domain}_{len(split)}_{{serial}}.jpg", count)
            rows = [row for row in rows if (domain, split, row[1]) != ("painting", "train", "doe")]
            listed = [f"{path.relative_to('DomainNet')} {KINDS.index(kind)}" for path, kind in rows]
            lines(f"DomainNet/{domain}_{split}.txt", listed)
    return [8, 8, 6, 8, 8, 8], [4] * 6


def office_home():
    rows = []
    for domain in ("Art", "Clipart", "Product", "Real World"):
        rows += tree(f"OfficeHomeDataset_10072016/{domain}/{{kind}}/0000{{n}}.jpg", 10)
    lines("OfficeHomeDataset_10072016/imagelist.txt", [f"D:/Dataset10072016/{Path(*p.parts[1:])}" for p, _ in rows])
    lines("OfficeHomeDataset_10072016/ImageInfo.csv", [f"{p.parts[1]},{k},{p.name},example.org/{k}" for p, k in rows])
    return [28] * 4, [12] * 4


def core50():
    for session in range(1, 12):
        for number in range(12):
            put(f"core50_128x128/s{session}/o{number % 4 + 1}/C_{session:02}_{number:03}.png", number % 4)
    return [12] * 8, [36] + [0] * 7


@pytest.mark.parametrize(("number", "write"), [(0, domainnet), (1, office_home), (2, core50)])
def test_the_manuals_line_reads_each_dataset_of_domains(number, write, backbone, monkeypatch):
    expected, seen = write(), []
    line = re.findall("^acmap (run .*)", (ROOT / "docs" / "scenarios.md").read_text(), re.MULTILINE)[number]
    monkeypatch.setattr(
        "acmap.benchmarks.session.make_tasks", lambda *given: seen.append(make_tasks(*given)) or seen[-1]
    )
    small = ["--backbone", backbone, "--set", "image_size=16", "--set", "epochs=1", "--json"]
    assert len(acmap(*shlex.split(line), *small).json["class_order"]) == 4
    assert tuple([len(getattr(task, part).labels) for task in seen[0]] for part in ("train", "test")) == expected
    if write is core50:
        assert [int(Path(paths(task.train)[0]).parts[-3][1:]) for task in seen[0]] == [11, 4, 2, 9, 1, 6, 5, 8]
        assert {Path(path).parts[-3] for path in paths(seen[0][0].test)} == {"s3", "s7", "s10"}
