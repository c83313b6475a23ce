"""What the parity file lacks, against direct computations; and the rules that every method keeps."""

import copy
import math

import pytest
import torch
from tiny import make_engine, make_method, make_vit, tasks_of, trained
from torch.nn import functional

from acmap import Alignment, Classifier, ClassStatistics, Task, UserError, align
from acmap.engine.packing import stored_bytes
from acmap.engine.seeds import seeded_globals
from acmap.methods.base import checked_scores, packed_state, teach
from acmap.methods.coda_prompt import draw_orthogonal
from acmap.methods.registry import BUILT_IN


@pytest.fixture(scope="module")
def tasks(shapes):
    return tasks_of(shapes)


def watched(name, **settings):
    """A method, and for each of its trainings the learner as it began and the batches that it saw."""
    method, trainings = make_method(name, dropout=0, epochs=3, **settings), []
    optimise = method.bench._engine.optimise

    def watch(task, learner, loss, *rest):
        trainings.append((copy.deepcopy(learner), batches := []))
        optimise(task, learner, lambda *batch: batches.append(batch) or loss(*batch), *rest)

    method.bench._engine.optimise = watch
    return method, trainings


def sgd_by_hand(rates, loss, batches, decay, factor=lambda epoch: 1):
    """`rates` pairs each tensor with its rate. An epoch has two batches."""
    speeds = [torch.zeros_like(tensor) for tensor, _ in rates]
    for step, batch in enumerate(batches):
        gradients = torch.autograd.grad(loss(*batch), [tensor for tensor, _ in rates])
        for (tensor, rate), speed, gradient in zip(rates, speeds, gradients, strict=True):
            speed.mul_(0.9).add_(gradient + decay * tensor.data)
            tensor.data -= rate * factor(step // 2) * speed


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_finetune(tasks):
    (method, trainings), vit = watched("finetune", lr=0.01), make_vit()
    for task, decay in zip(tasks, (5e-4, 2e-4), strict=False):
        teach(method, Task.of(task))
        head, batches = trainings[-1][0].head, trainings[-1][1]
        assert head.weight[-2:].abs().max() <= (3 / 24) ** 0.5

        def loss(pixels, labels, head=head):
            return functional.cross_entropy((vit(pixels) @ head.weight.T + head.bias)[:, -2:], labels)

        sgd_by_hand([(each, 0.01) for each in (*vit.parameters(), *head.parameters())], loss, batches, decay)
    pixels = method.bench.decode(tasks[0].test.images)
    close(method.score(pixels), vit(pixels / 255) @ head.weight.T + head.bias)
    assert not torch.allclose(method.bench.features(pixels, [None])[:, 0], vit(pixels / 255), atol=0.01)


def test_slca(tasks):
    (method, trainings), vit, rows = watched("slca", lr=0.01, head_lr=0.1, slow_down_after=0.7), make_vit(), []
    for task in tasks[:2]:
        teach(method, Task.of(task))
        head, batches = trainings[-1][0].head, trainings[-1][1]

        def loss(pixels, labels, head=head):
            return functional.cross_entropy(vit(pixels) @ head.weight.T + head.bias, labels)

        rates = [(each, 0.01) for each in vit.parameters()] + [(each, 0.1) for each in head.parameters()]
        sgd_by_hand(rates, loss, batches, 5e-4, lambda epoch: 0.1 if epoch >= 2 else 1)
        rows.append(head.weight)
    pixels = method.bench.decode(tasks[1].train.images)
    close(method.head.weight, torch.cat(rows))
    close(method.statistics.means[2:], Task.of(tasks[1]).means(vit(pixels / 255)))
    close(method.score(pixels), vit(pixels / 255) @ method.aligned.weight.T + method.aligned.bias)
    assert not torch.allclose(method.aligned.weight, method.head.weight, atol=0.01)
    close(method.normalised(torch.tensor([[3.0, 4, 9, 12]])), torch.tensor([[3.0, 4, 9, 12]]) / (0.1 * (5 + 15) / 2))


def test_ssiat(tasks):
    method, trainings = watched("ssiat", margin=0.3, align_epochs=0, later_epochs_share=0.5)
    teach(method, Task.of(tasks[0]))
    earlier, old_means, bench = method.adapter, method.statistics.means.clone(), method.bench
    teach(method, Task.of(tasks[1]))
    start, batches = trainings[1]
    assert len(batches) == 4 and start.adapter.frozen().key == earlier.key

    def loss(pixels, labels):
        cosines = (
            functional.normalize(bench.vit(pixels, adapter=start.adapter))
            @ functional.normalize(start.head.weight[2:]).T
        )
        return functional.cross_entropy(20 * (cosines - 0.3 * functional.one_hot(labels, 2)), labels)

    sgd_by_hand([(each, 0.3) for each in start.parameters()], loss, batches, 5e-4, lambda epoch: (1, 0.5)[epoch])
    close(method.adapter.vector, start.adapter.frozen().vector)
    before, after = bench.features(tasks[1].train.images, [earlier, method.adapter]).unbind(1)
    for found, mean in zip(method.statistics.means, old_means, strict=False):
        weights = torch.exp(-(before - mean).square().sum(1) / 32) + 1e-5
        close(found, mean + (weights[:, None] * (after - before)).sum(0) / weights.sum())
    close(method.score(tasks[1].train.images), functional.normalize(after) @ functional.normalize(start.head.weight).T)


def test_tunas_added_loss(tasks):
    method, trainings = watched("tuna", orthogonality=50, align_epochs=0)
    for task in tasks[:3]:
        teach(method, Task.of(task))
    learner, [batch, *_] = trainings[2]

    def direction(adapter, block):
        return functional.normalize(adapter.weights[f"blocks.{block}.up.weight"]).mean(0)

    overlaps = [
        abs(direction(learner.adapter, b) @ direction(old, b)) / 3 for old in method.adapters[:2] for b in range(3)
    ]
    plain = learner.head.local_loss(method.bench.vit(batch[0], adapter=learner.adapter), batch[1], 20)
    close(learner.loss(method.bench.vit, *batch) - plain, 50 * math.exp(-3) * sum(overlaps))


@pytest.mark.parametrize("merges", [1, 13])
def test_mos_draws_its_adapter_toward_the_earlier_ones(tasks, merges):
    method, trainings = watched("mos", align_epochs=0, merges_a_step=merges, lr=0.03)
    for task in tasks[:3]:
        teach(method, Task.of(task))
    learner, [(pixels, labels), *_] = trainings[2]
    first, second = (adapter.vector for adapter in method.adapters[:2])
    features = method.bench.vit(pixels, adapter=learner.adapter)
    rows = torch.cat([method.statistics.means[:4], features])
    apart = functional.cross_entropy(rows @ rows.T / 0.8, torch.arange(len(rows)))
    close(
        learner.loss(method.bench.vit, pixels, labels),
        functional.cross_entropy(learner.head(features)[:, 4:], labels) + 0.1 * apart,
    )
    with torch.no_grad():
        learner.after_step()
    close(learner.adapter.frozen().vector, 0.9**merges * second + (1 - 0.9**merges) * (first + second) / 2)


def statistics_of(features, classes, **options):
    statistics = ClassStatistics(features.shape[1], **options)
    statistics.add(Task(0, classes, None, torch.arange(len(features)) % classes), features)
    return statistics


@pytest.mark.parametrize(("images", "diagonal"), [(1, False), (3, False), (40, False), (40, True)])
def test_draws_have_the_classes_covariance(images, diagonal):
    with seeded_globals(0):
        features = torch.randn(images, 5) @ torch.randn(5, 5)
        statistics = statistics_of(features, 1, diagonal=diagonal)
        drawn = statistics.draw(statistics.factors(torch.device("cpu")), 400_000, noise=0.5)[0]
    covariance = features.T.cov() if images > 1 else torch.zeros(5, 5)
    expected = (covariance.diag().diag() if diagonal else covariance) + 0.5 * torch.eye(5)
    torch.testing.assert_close(drawn.T.cov(), expected, atol=0.01 * expected.max(), rtol=0)


@pytest.mark.parametrize("shrink", [False, True])
def test_alignment(shrink):
    """With no spread, every draw is its class's mean, and only the order of the draws is left to chance."""
    with seeded_globals(0):
        means, head = torch.randn(3, 5), Classifier(5)
        head.grow(2), head.grow(1)
    expected, order = copy.deepcopy(head), torch.tensor([2, 5, 0, 3, 1, 4])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "randperm", lambda *_, **__: order)
        settings = Alignment(align_epochs=2, align_lr=0.5, shrink=shrink)
        align(head, statistics_of(means, 3), settings, torch.device("cpu"), samples=2, weight_decay=0.1, noise=0)
    means = means * torch.tensor([[0.95], [0.95], [1]]) if shrink else means
    optimizer = torch.optim.SGD(expected.parameters(), 0.5, momentum=0.9, weight_decay=0.1)
    for rate in (0.5, 0.25):
        optimizer.param_groups[0]["lr"] = rate
        for labels in (order // 2).split(2):
            optimizer.zero_grad()
            functional.cross_entropy(expected(means[labels]), labels).backward()
            optimizer.step()
    close(head.state_dict(), expected.state_dict())


def test_statistics_take_at_most_two_bytes_for_each_entry_of_a_covariance():
    width, classes = 48, 300
    statistics = statistics_of(torch.rand(classes * 100, width), classes)
    assert stored_bytes(statistics.state()) <= classes * 2 * width * (width + 3)


def test_fecam_inverts_once_and_stores_half(tasks, monkeypatch):
    method = trained("fecam", tasks)
    monkeypatch.setattr(torch.Tensor, "inverse", None)
    assert method.score(tasks[0].test.images).shape == (8, 8)
    assert stored_bytes(method.state()) - method.adapter.vector.nbytes == 8 * 2 * 24 * (24 + 3)


def test_codas_new_rows_are_orthonormal():
    rows = torch.zeros(6, 24)
    draw_orthogonal(rows, 0, 6)
    close(rows @ rows.T, torch.eye(6))


def test_dualprompt_starts_an_expert_from_the_last(tasks):
    method, trainings = watched("dualprompt", max_tasks=4)
    for task in tasks[:2]:
        teach(method, Task.of(task))
    start = trainings[1][0]
    assert torch.equal(start.expert[:, :, 1], start.expert[:, :, 0]) and not torch.equal(start.keys[1], start.keys[0])


@pytest.mark.parametrize("name", ["dualprompt", "coda-prompt"])
def test_more_tasks_than_prompts_are_refused(tasks, name):
    with pytest.raises(UserError, match="max_tasks"):
        trained(name, tasks, max_tasks=2)


def test_joint_trains_on_every_image_so_far(tasks):
    method, trainings = watched("joint")
    for task in tasks:
        teach(method, Task.of(task))
    assert torch.cat([labels for _, labels in trainings[-1][1]]).bincount().tolist() == [3 * 6] * 8


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_backbone_with_registers_layer_scale_and_mean_pooling(tasks, name):
    vit = make_vit(reg_tokens=2, init_values=0.5, global_pool="avg", no_embed_class=True)
    method = trained(name, tasks[:2], engine=make_engine(vit), lr=0.01)
    before = copy.deepcopy(packed_state(method))
    whole, part = (checked_scores(method, tasks[0].test.images[rows], 4) for rows in (range(8), [5]))
    torch.testing.assert_close(part, whole[5:6], atol=1e-4 * whole.abs().max(), rtol=0)
    torch.testing.assert_close(packed_state(method)[1], before[1], atol=0, rtol=0, equal_nan=True)
