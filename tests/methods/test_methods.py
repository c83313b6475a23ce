import copy

import pytest
import torch
from tiny import make_engine, make_method, tasks_of, trained
from torch.nn import functional

from acmap import Method, check_method
from acmap.engine.cache import Cache
from acmap.engine.task import Task
from acmap.methods.base import teach
from acmap.methods.registry import BUILT_IN
from acmap.methods.simplecil import SimpleCIL


@pytest.fixture(scope="module")
def tasks(shapes):
    return tasks_of(shapes)


def trainings(name, tasks, **settings):
    """The start and the end of each adapter that the method has trained."""
    engine, seen = make_engine(), []
    optimise = engine.optimise

    def watched(task, learner, *rest):
        start = learner.adapter.frozen().key
        optimise(task, learner, *rest)
        seen.append((start, learner.adapter.frozen().key))

    engine.optimise = watched
    trained(name, tasks, engine=engine, **settings)
    return seen


def test_with_ir_later_adapters_start_from_the_first_trained_one(tasks):
    (first_start, first_end), *later = trainings("acmap", tasks)
    assert first_start != first_end
    assert [start for start, _ in later] == [first_end] * 3


def test_without_ir_all_adapters_start_from_one_init(tasks):
    seen = trainings("acmap", tasks, initial_weight_replacement=False)
    assert [start for start, _ in seen] == [trainings("acmap", tasks[:1])[0][0]] * 4


def test_ease_starts_each_adapter_afresh(tasks):
    seen = trainings("ease", tasks)
    assert len({key for pair in seen for key in pair}) == 8


@pytest.mark.parametrize(("stop", "expected"), [(0, 1), (1, 1), (2, 2), (10, 4), ("none", 4)])
def test_nothing_trains_after_early_stop(tasks, stop, expected):
    assert len(trainings("acmap", tasks, early_stop=stop)) == expected


@pytest.mark.parametrize(("name", "expected"), [("simplecil", 0), ("aper", 1), ("ranpac", 1)])
def test_baselines_train_at_most_once(tasks, name, expected):
    assert len(trainings(name, tasks)) == expected


@pytest.mark.parametrize("adapter", ["bottleneck", "lora"])
def test_training_changes_features_but_not_the_backbone(tasks, adapter):
    engine = make_engine()
    before, modules = copy.deepcopy(engine.vit.state_dict()), [type(module) for module in engine.vit.modules()]
    method = trained("acmap", tasks, engine=engine, adapter=adapter)
    frozen, adapted = method.bench.features(tasks[0].test.images, [None, method.merged]).unbind(1)
    assert not torch.allclose(frozen, adapted, atol=1e-3)
    assert method.merged.form == (adapter, 4)
    torch.testing.assert_close(engine.vit.state_dict(), before, rtol=0, atol=0)
    assert [type(module) for module in engine.vit.modules()] == modules


@pytest.mark.parametrize("name", BUILT_IN)
def test_two_evaluations_agree_without_the_cache(tasks, name):
    method = trained(name, tasks, dropout=0.5, lr=0.01)
    pixels = method.bench.decode(tasks[0].test.images)
    assert torch.equal(method.score(pixels), method.score(pixels))


def test_an_adapter_does_not_depend_on_what_ran_before_or_on_loader_workers(tasks):
    alone = trained("acmap", tasks)
    engine, cache = make_engine(workers=2), Cache()
    trained("ease", tasks, engine=engine, cache=cache)
    assert trained("acmap", tasks, engine=engine, cache=cache).merged.key == alone.merged.key
    assert trained("acmap", tasks, seed=7).merged.key != alone.merged.key


VARIANTS = [{}, {"adapter": "lora"}, {"head": "whitened"}, {"head": "whitened-cosine"}]


@pytest.mark.parametrize(
    ("name", "settings"),
    [(n, s) for n, kind in BUILT_IN.items() for s in VARIANTS if set(s) <= set(kind.Settings.model_fields)]
    + [("acmap", {"early_stop": 2}), ("acmap-bank", {"max_gap": -9, "max_adapters": 3})],
)
def test_contract(name, settings):
    assert check_method(name, settings) is None


class Forgetful(SimpleCIL):
    remembers = ()


class Noisy(SimpleCIL):
    def score(self, images):
        return super().score(images) + torch.rand(len(images), 1)


class BatchNormed(SimpleCIL):
    def score(self, images):
        return (scores := super().score(images)) - scores.mean(0)


class Reversed(SimpleCIL):
    def score(self, images):
        return super().score(images).flip(1)


class Narrow(Method):
    def learn(self, task):
        pass

    def score(self, images):
        return torch.zeros(len(images), 1)


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [(Forgetful, "remembers"), (Noisy, "twice"), (BatchNormed, "batch"), (Reversed, "chance"), (Narrow, "classes")],
)
def test_contract_catches(kind, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_method(kind)


def all_training_data(method, tasks, adapters):
    features = torch.cat([method.bench.features(task.train.images, adapters)[:, 0] for task in tasks])
    return features, torch.cat([torch.tensor(task.train.labels) + task.first_class for task in tasks])


def test_ranpac_equals_a_direct_solve_on_all_data(tasks):
    method = trained("ranpac", tasks)
    features, labels = all_training_data(method, tasks, [method.adapter])
    expanded = (features @ method.projection).relu().double()
    ridge = expanded.T @ expanded + method.penalty * torch.eye(64, dtype=torch.float64)
    direct = torch.linalg.solve(ridge, expanded.T @ functional.one_hot(labels).double())
    torch.testing.assert_close(method.weights, direct.float(), atol=1e-5, rtol=1e-3)


def test_whitened_head_ranks_by_mahalanobis_distance_on_all_data(tasks):
    method = trained("simplecil", tasks, head="whitened")
    features, labels = all_training_data(method, tasks, [None])
    means = torch.stack([features[labels == label].mean(0) for label in range(8)])
    covariance = (features - means[labels]).T.cov(correction=0)
    shrunk = 0.7 * covariance + 0.3 * covariance.trace() / 24 * torch.eye(24)
    offsets = method.bench.features(tasks[0].test.images, [None]) - means
    expected = -(offsets @ shrunk.inverse() * offsets).sum(-1) / 2
    found = method.score(tasks[0].test.images)
    torch.testing.assert_close(found - found[:, :1], expected - expected[:, :1], atol=1e-2, rtol=1e-3)


def test_whitened_head_copes_with_one_image_a_class(tasks):
    method = make_method("simplecil", head="whitened")
    images = tasks[0].train.images[[0, -1]]
    teach(method, Task(0, 2, images, torch.tensor([0, 1])))
    assert method.score(images).argmax(1).tolist() == [0, 1]
