import pytest
import torch
from tiny import make_method, tasks_of, trained, write_dataset
from torch.nn import functional

from acmap import Task
from acmap.engine.packing import stored_numbers
from acmap.methods import acmap_plus
from acmap.methods.base import teach


@pytest.fixture(scope="module")
def tasks(shapes):
    return tasks_of(shapes)


@pytest.mark.parametrize("go_on_from", ["last", "first"])
def test_it_goes_on_from_a_trained_adapter_and_predicts_with_the_mean(tasks, monkeypatch, go_on_from):
    starts, ends, train = [], [], acmap_plus.train_warm

    def watched(bench, task, start, settings):
        starts.append(start.key), ends.append(train(bench, task, start, settings))
        return ends[-1]

    monkeypatch.setattr(acmap_plus, "train_warm", watched)
    method = trained("acmap-plus", tasks, lr=0.01, go_on_from=go_on_from)
    assert starts[1:] == [each.key for each in (ends[:3] if go_on_from == "last" else ends[:1] * 3)]
    torch.testing.assert_close(method.merged.vector, torch.stack([each.vector for each in ends]).mean(0))


def test_the_head_starts_at_the_class_means_with_a_fixed_scale(tasks):
    method, task = make_method("acmap-plus", lr=1e-12, scale=7, dropout=0), Task.of(tasks[0])
    learners, fit = [], method.bench.fit
    method.bench.fit = lambda task, learner, schedule: learners.append(learner) or fit(task, learner, schedule)
    teach(method, task)
    means = functional.normalize(method.bench.class_means(task, [None])[:, 0])
    torch.testing.assert_close(learners[0].head(means), 7 * means @ means.T)
    assert isinstance(learners[0].optimizer()[0], torch.optim.AdamW) and not learners[0].head.sigma.requires_grad


@pytest.mark.parametrize("mapping", ["ridge", "shift", "none"])
def test_old_prototypes_follow_the_merged_adapter(tasks, mapping):
    method = trained("acmap-plus", tasks[:2], lr=0.03, mapping=mapping)
    earlier, old = method.merged, method.prototypes
    teach(method, Task.of(tasks[2]))
    before, after = method.bench.features(tasks[2].train.images, [earlier, method.merged]).unbind(1)
    centred, shift = before - before.mean(0), (after - before).mean(0)
    kernel = centred @ centred.T  # The same regression, in its dual form.
    weights = (old - before.mean(0)) @ centred.T @ (kernel + kernel.diag().mean() * torch.eye(12)).inverse()
    moves = {"ridge": shift + weights @ (after - before - shift), "shift": shift, "none": 0}
    torch.testing.assert_close(method.prototypes[:4], old + moves[mapping], atol=1e-4, rtol=0)
    assert not torch.allclose(moves["ridge"], shift, atol=1e-3)


def test_neither_its_work_on_a_task_nor_its_adapters_grow(tmp_path):
    method, passes, sizes = make_method("acmap-plus", lr=0.01), [0], []
    for task in tasks_of(write_dataset(tmp_path / "many", 14)):
        teach(method, Task.of(task))
        passes.append(method.bench.bill.passes)
        sizes.append(stored_numbers(method.state()) - method.prototypes.numel())
    assert len(set(torch.tensor(passes).diff()[2:].tolist())) == 1 == len(set(sizes[1:]))


@pytest.mark.parametrize("name", ["simplecil", "acmap", "acmap-plus"])
def test_whitened_cosine(tasks, name):
    method, task = trained(name, tasks[:1], lr=0.01, head="whitened-cosine"), Task.of(tasks[0])
    train, test = (method.bench.features(i, [method.sole_adapter()])[:, 0] for i in (task.images, tasks[1].test.images))
    method.prototypes = torch.cat([method.prototypes, test[:2]])  # With two alone, every cosine is another's negative.
    deviations = train - task.means(train)[task.labels]
    covariance = deviations.T @ deviations / len(train)
    values, vectors = torch.linalg.eigh(0.7 * covariance + 0.3 * covariance.diag().mean() * torch.eye(24))
    whitened = [(rows - method.prototypes.mean(0)) @ vectors / values.sqrt() for rows in (test, method.prototypes)]
    expected = functional.cosine_similarity(whitened[0][:, None], whitened[1], dim=2)
    torch.testing.assert_close(method.score(tasks[1].test.images), expected, atol=1e-4, rtol=0)
