"""LwF, EWC, ER, DER++ and iCaRL, against direct computations on stock timm."""

import copy
from collections import Counter

import pytest
import torch
from tiny import make_method, make_vit, tasks_of
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from acmap import Buffer, Task, UserError
from acmap.datasets.images import Images
from acmap.engine.seeds import seeded_globals
from acmap.methods.base import teach
from acmap.methods.icarl import herding

LR, STEPS = 0.01, 3


@pytest.fixture(scope="module")
def tasks(shapes):
    return [Task.of(task) for task in tasks_of(shapes)]


def make(name, **settings):
    """A step is a whole task, unaugmented."""
    return make_method(name, lr=LR, epochs=STEPS, batch_size=99, flip=False, min_crop_area=1, **settings)


def stock_copy(method):
    vit, head = make_vit(), nn.Linear(24, len(method.learner.head.weight))
    vit.load_state_dict(method.learner.backbone.model.state_dict())
    head.load_state_dict(method.learner.head.state_dict())
    return nn.Sequential(vit, head)


def second_task(method, tasks):
    """Teaches two tasks. Gives the network as the second began, and that task's pixels and labels."""
    teach(method, tasks[0])
    fit, before = method.bench.fit, []
    method.bench.fit = lambda *given: before.append(stock_copy(method)) or fit(*given)
    teach(method, tasks[1])
    return before[0], method.bench.pixels(tasks[1].images), tasks[1].labels + 2


def descend(parameters, losses, decay=2e-4):
    optimizer = torch.optim.SGD(parameters, LR, momentum=0.9, weight_decay=decay)
    for step in range(STEPS):
        optimizer.zero_grad()
        losses(step).backward()
        optimizer.step()


def assert_same(method, network):
    torch.testing.assert_close(stock_copy(method).state_dict(), network.state_dict(), atol=2e-5, rtol=1e-3)


def softened(logits, old):
    return -((old / 2).softmax(1) * (logits[:, :2] / 2).log_softmax(1)).sum(1).mean()


def test_lwf(tasks):
    network, pixels, labels = second_task(method := make("lwf"), tasks)
    descend(network[1].parameters(), lambda _: cross_entropy(network(pixels)[:, 2:], labels - 2), decay=0)
    old = network(pixels)[:, :2].detach()
    descend(network.parameters(), lambda _: cross_entropy(network(pixels), labels) + softened(network(pixels), old) / 2)
    assert_same(method, network)


def test_ewc(tasks):
    network, pixels, labels = second_task(method := make("ewc", elasticity=3), tasks)
    fisher, anchors = ([fill(each) for each in network.parameters()] for fill in (torch.zeros_like, copy.deepcopy))
    for image, label in zip(method.bench.pixels(tasks[0].images), tasks[0].labels, strict=True):
        log_p = network(image[None])[0, :2].log_softmax(0)[label]
        for total, gradient in zip(fisher, torch.autograd.grad(log_p, list(network.parameters())), strict=True):
            total += log_p.detach().exp() * gradient**2 / 12

    def loss(_):
        weights = zip(fisher, network.parameters(), anchors, strict=True)
        return cross_entropy(network(pixels), labels) + 3 * sum((f * (w - old) ** 2).sum() for f, w, old in weights)

    descend(network.parameters(), loss)
    assert_same(method, network)


def watch_draws(method):
    """Each draw from the buffer, as pixels, labels and logits."""
    draw, drawn = method.buffer.draw, []

    def watched(count):
        images, slots = draw(count)
        drawn.append((method.bench.pixels(images), method.buffer.labels[slots], method.buffer.logits[slots], images))
        return images, slots

    method.buffer.draw = watched
    return drawn


def test_er(tasks):
    drawn = watch_draws(method := make("er", buffer=15))
    network, pixels, labels = second_task(method, tasks)
    label_of = {s: int(y) + 2 * t.index for t in tasks for s, y in zip(t.images.samples, t.labels, strict=True)}
    assert [len(each[0]) for each in drawn] == [0, 12, 12, 12, 12, 12] and len(method.buffer.images) == 15
    assert all([label_of[sample] for sample in images.samples] == kept.tolist() for _, kept, _, images in drawn)

    def loss(step):
        kept_pixels, kept_labels, *_ = drawn[STEPS + step]
        return cross_entropy(network(torch.cat([pixels, kept_pixels])), torch.cat([labels, kept_labels]))

    descend(network.parameters(), loss)
    assert_same(method, network)


def test_derpp(tasks):
    drawn = watch_draws(method := make("derpp", buffer=99))
    network, pixels, labels = second_task(method, tasks)
    first_step = network(pixels).detach()

    def loss(step):
        (dark, _, then, _), (kept, kept_labels, _, _) = drawn[4 + 2 * step : 6 + 2 * step]
        dark_loss = ((network(dark) - then.nan_to_num())[~then.isnan()] ** 2).mean()
        return (
            cross_entropy(network(pixels), labels) + 0.3 * dark_loss + 0.5 * cross_entropy(network(kept), kept_labels)
        )

    descend(network.parameters(), loss)
    assert_same(method, network)
    rows = [tasks[1].images.samples.index(sample) for sample in method.buffer.images.samples[36:48]]
    torch.testing.assert_close(method.buffer.logits[36:48], first_step[rows], atol=1e-5, rtol=0)
    assert method.buffer.logits[:36].isnan().tolist() == [[False, False, True, True]] * 36


def test_the_reservoir_keeps_each_image_equally_often():
    kept = Counter()
    with seeded_globals(0):
        for _ in range(400):
            buffer = Buffer(3)
            for first in (0, 6):
                buffer.open(Images(range(first, first + 6)))
                buffer.offer(torch.arange(6), torch.arange(first, first + 6))
                buffer.close()
            assert list(buffer.images.samples) == buffer.labels.tolist()
            kept.update(buffer.images.samples)
    assert len(kept) == 12 and all(70 < count < 130 for count in kept.values())


def test_icarl(tasks):
    method = make("icarl", buffer=9)
    teach(alone := make("icarl", buffer=9), tasks[0])
    network, pixels, labels = second_task(method, tasks)
    assert alone.buffer.labels.tolist() == [0] * 4 + [1] * 4
    pixels, labels = (
        torch.cat([method.bench.pixels(alone.buffer.images), pixels]),
        torch.cat([alone.buffer.labels, labels]),
    )
    old = network(pixels)[:, :2].detach()
    descend(network.parameters(), lambda _: cross_entropy(network(pixels), labels) + softened(network(pixels), old))
    assert_same(method, network)
    assert method.buffer.images.samples[:4] == alone.buffer.images[[0, 1, 4, 5]].samples
    means = normalize(network[0](method.bench.pixels(method.buffer.images))).view(4, 2, -1).mean(1)
    expected = normalize(network[0](pixels[8:])) @ normalize(means).T
    torch.testing.assert_close(method.score(tasks[1].images), expected, atol=1e-4, rtol=0)
    with pytest.raises(UserError, match="buffer=2"):
        teach(make("icarl", buffer=1), tasks[0])


def test_herding():
    # The mean is 4. Of 5 then 2, the mean is 3.5; with 9 it is 5.33, and with 0 it would be 2.33.
    assert herding(torch.tensor([[0.0], [2], [5], [9]]), 9) == [2, 1, 3, 0]
