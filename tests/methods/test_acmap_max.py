import pytest
import torch
from tiny import make_engine, make_method, make_vit, tasks_of, trained, write_dataset
from torch.nn import functional

from acmap import Task
from acmap.engine.packing import stored_numbers
from acmap.methods.acmap_max import ClassShapes
from acmap.methods.base import teach


@pytest.fixture(scope="module")
def tasks(shapes):
    return tasks_of(shapes)


def scatter(rows):
    return (rows - rows.mean(0)).T @ (rows - rows.mean(0))


def test_it_has_the_adapters_of_acmap_plus_and_makes_the_same_passes(tasks):
    plus, own = (trained(name, tasks, lr=0.01) for name in ("acmap-plus", "acmap-max"))
    assert own.merged.key == plus.merged.key and own.bench.bill.passes == plus.bench.bill.passes
    own.score(tasks[0].test.images)
    assert own.bench.bill.passes == plus.bench.bill.passes + len(tasks[0].test.images)


@pytest.mark.parametrize(("depth", "count", "blocks"), [(12, 3, [6, 8, 10]), (12, 0, []), (3, 3, [1]), (1, 3, [])])
def test_its_feature_joins_the_mean_patches_of_every_second_block(depth, count, blocks):
    vit, pixels = make_vit(depth=depth), torch.randint(256, (3, 3, 16, 16), dtype=torch.uint8)
    method = make_method("acmap-max", engine=make_engine(make_vit(depth=depth)), patch_blocks=count)
    patches = vit.forward_intermediates(pixels / 255, blocks, norm=True, output_fmt="NLC")[1] if blocks else []
    expected = torch.cat([vit(pixels / 255), *(each.mean(1) for each in patches)], 1)
    torch.testing.assert_close(method._features(pixels, None), expected, atol=1e-5, rtol=0)


def test_old_classes_follow_the_ridge_map(tasks):
    method = trained("acmap-max", tasks[:1], lr=0.03)
    earlier = method.merged
    teach(method, Task.of(tasks[1]))
    before, after = (method._features(tasks[1].train.images, each) for each in (earlier, method.merged))
    centred, change = before - before.mean(0), after - before
    kernel = centred @ centred.T  # The same regression, in its dual form.
    slope = centred.T @ (kernel + kernel.diag().mean() * torch.eye(12)).inverse() @ (change - change.mean(0))
    old = method._features(tasks[0].train.images, earlier)[Task.of(tasks[0]).labels == 1]
    moved = old + change.mean(0) + (old - before.mean(0)) @ slope
    directions = method.classes.directions[1]
    torch.testing.assert_close(method.classes.means[1], moved.mean(0), atol=1e-4, rtol=0)
    torch.testing.assert_close(directions.T @ directions, scatter(moved), atol=1e-4, rtol=0)
    assert not torch.allclose(scatter(old), scatter(moved), atol=1e-2)


@pytest.mark.parametrize("directions", [0, 2, 16])
def test_scores_against_a_direct_computation(tmp_path, directions):
    data = write_dataset(tmp_path / "uneven", 3)
    for file in sorted(data.glob("train/class01/*"))[2:]:
        file.unlink()
    [only] = tasks_of(data, "B0-Inc3")
    method, task = trained("acmap-max", [only], lr=0.01, directions=directions), Task.of(only)
    train, test = (method._features(each, method.merged).double() for each in (task.images, only.test.images))
    classes, identity = [train[task.labels == label] for label in range(3)], torch.eye(48)
    covariance = sum(map(scatter, classes)) / len(train)
    values, vectors = torch.linalg.eigh(0.7 * covariance + 0.3 * covariance.diag().mean() * identity)
    whitening, centre = vectors / values.sqrt(), task.means(train).mean(0)
    spread = (whitening.T @ covariance @ whitening).trace()
    for rows, found in zip(classes, method.score(only.test.images).T, strict=True):
        values, vectors = (part[..., 48 - directions :] for part in torch.linalg.eigh(scatter(rows)))
        shape = whitening.T @ (vectors * values) @ vectors.T @ whitening
        mean = (rows.mean(0) - centre) @ whitening
        gaps = functional.normalize((test - centre) @ whitening) - mean / (mean @ mean + spread).sqrt()
        distances = (gaps @ (identity + shape / (3 * spread)).inverse() * gaps).sum(1)
        torch.testing.assert_close(found.double(), 0.5 / len(rows) ** 0.5 - distances, atol=1e-4, rtol=0)


def test_a_class_that_comes_again_is_pooled():
    features, classes = torch.randn(9, 6, generator=torch.Generator().manual_seed(0)), ClassShapes(6, 8)
    for class_id, rows in ((4, features[:2]), (0, features + 1), (4, features[2:])):
        classes.add(class_id, rows)
    assert (classes.ids, classes.images) == ([4, 0], [9, 9])
    torch.testing.assert_close(classes.means[0], features.mean(0))
    torch.testing.assert_close(classes.directions[0].T @ classes.directions[0], scatter(features), atol=1e-4, rtol=0)


def test_a_class_takes_the_same_room_whatever_its_images(tmp_path):
    for images in (1, 30):
        method, sizes = make_method("acmap-max", lr=0.01), []
        for task in tasks_of(write_dataset(tmp_path / str(images), 6, train=images, test=1)):
            teach(method, Task.of(task))
            sizes.append(stored_numbers(method.state()))
        assert sizes[2] - sizes[1] == 2 * (1 + 16) * 48 and method.score(task.test.images).isfinite().all()
