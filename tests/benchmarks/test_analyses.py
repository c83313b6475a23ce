"""Timing, the landscape and prototype drift, against the same things worked out directly."""

import pytest
import torch
from commands import plan_of, write_suite
from tiny import tasks_of, trained
from torch.nn import functional
from user_methods import UserFile

from acmap.benchmarks.analyses import timing
from acmap.benchmarks.execution.worker import compute
from acmap.benchmarks.session import Session
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Task
from acmap.methods.base import teach
from acmap.methods.parts.heads import CosineHead
from acmap.methods.registry import BUILT_IN


@pytest.fixture
def findings(shapes, backbone):
    def measure(methods, **analysis):
        plan = plan_of(
            write_suite("suite.toml", backbone, [shapes], methods, {"crop_ratio": 1, "normalize": False}, **analysis)
        )
        return compute(plan.items[-1], Session(plan.resources), None, print).findings

    return measure


def test_timing_interleaves_warms_up_and_bypasses_the_cache(findings, monkeypatch):
    calls, real = [], timing._time

    def counted(method, pixels):
        before = method.bench._cache.spent_passes
        real(method, pixels)
        calls.append((method.bench._cache.spent_passes - before, id(pixels)))
        return len(calls)

    monkeypatch.setattr(timing, "_time", counted)
    found = findings(
        ["ease", "acmap", {"name": "aper", "timed": False}], timing={"tasks": [1, 9], "images": 10, "repeats": 2}
    )
    assert found.task_counts == [1, 4]
    assert calls == [(passes, calls[0][1]) for passes in (10, 40, 10, 10)] * 3
    assert [timed.seconds for timed in found.methods] == [[[5, 9], [6, 10]], [[7, 11], [8, 12]]]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_timed_snapshot_scores_as_the_method_did_then(name, shapes):
    first, second = tasks_of(shapes)[:2]
    method = trained(name, [first], lr=0.01, epochs=1)
    pixels = method.bench.decode(first.test.images)
    with torch.no_grad():
        then, snapshot = method.score(pixels), timing._snapshot(method)
    teach(method, Task.of(second))
    with torch.no_grad():
        assert torch.equal(snapshot.score(pixels), then)


def test_a_users_failing_method_does_not_cost_the_others_their_timing(findings, tmp_path):
    found = findings([UserFile(tmp_path)["Raises"], "simplecil"], timing={"repeats": 1})
    assert [timed.run.label for timed in found.methods] == ["SimpleCIL"] and "no luck" in found.failures[0]


def test_the_landscape_mixes_the_three_trained_adapters(findings, shapes):
    errors, tasks = findings(["acmap"], landscape={"tasks": [2, 3, 4], "grid": 3}).errors, tasks_of(shapes)
    methods = [trained("acmap", tasks[:count]) for count in (2, 3, 4)]
    bench, labels = methods[0].bench, torch.arange(6).repeat_interleave(4)
    for u in (0, 0.5, 1):
        for v in (0, 0.5, 1):
            mixed = [Adapter.mix([method.newest for method in methods], [u, v, 1 - u - v])]
            means = torch.cat([bench.class_means(Task.of(task), mixed)[:, 0] for task in tasks[1:]])
            features = torch.cat([bench.features(task.test.images, mixed)[:, 0] for task in tasks[1:]])
            wrong = CosineHead().score(features, means).argmax(1) != labels
            assert errors[int(2 * v)][int(2 * u)] == pytest.approx(100 * wrong.float().mean().item(), abs=1e-3)
    assert errors != [list(column) for column in zip(*errors, strict=True)]


def test_drift_compares_true_prototypes_with_mapped_and_unmapped_ones(findings, shapes):
    drift, tasks = findings(["acmap"], drift={"tasks": [2]}), tasks_of(shapes)
    mapping, unmapped = (trained("acmap", tasks, centroid_mapping=flag) for flag in (True, False))
    true = mapping.bench.class_means(Task.of(tasks[1]), [mapping.merged])[:, 0]
    assert len(drift.mapped) == 3 and drift.mapped[0] == drift.unmapped[0] == [1, 1]
    for found, method in ((drift.mapped, mapping), (drift.unmapped, unmapped)):
        assert found[-1] == pytest.approx(functional.cosine_similarity(true, method.prototypes[2:4]).tolist(), abs=2e-6)
    assert drift.mapped[-1] != drift.unmapped[-1]
