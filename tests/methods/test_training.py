"""Training that a method owns, through public names alone."""

import ast
import copy

import pytest
import torch
from commands import ROOT, acmap, numbers, run
from tiny import make_engine, make_method, make_vit, tasks_of, trained
from torch import nn
from torch.nn import functional

import acmap as public
from acmap import Adapter, Learner, Method, Recipe, Schedule, Stateful, Task, check_method
from acmap.benchmarks import runner
from acmap.engine.learner import working
from acmap.methods.registry import BUILT_IN

EXAMPLES = {"distilled.py": "Distilled", "largest_magnitude.py": "LargestMagnitude", "any_tuner.py": "IA3"}


@pytest.fixture(scope="module")
def tasks(shapes):
    return tasks_of(shapes)


@pytest.mark.parametrize("file", EXAMPLES)
def test_an_example_is_short_public_and_keeps_the_contract(file):
    source = (ROOT / "examples" / file).read_text()
    imports = [
        node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom) and "acmap" in node.module
    ]
    assert len(source.splitlines()) < 60 and {node.module for node in imports} == {"acmap"}
    assert {name.name for node in imports for name in node.names} <= set(public.__all__)
    assert acmap("check-method", f"{ROOT}/examples/{file}:{EXAMPLES[file]}").code == 0


@pytest.mark.parametrize("file", EXAMPLES)
def test_an_example_resumes_exactly(shapes, backbone, monkeypatch, file):
    options, step = {"method": f"{ROOT}/examples/{file}:{EXAMPLES[file]}", "cache_gb": 0, "lr": 0.05}, runner._step
    clean = run(shapes, backbone, "--out", "clean", **options).json
    with monkeypatch.context() as patch:
        patch.setattr(runner, "_step", lambda method, seen: step(method, seen) if len(seen) < 3 else 1 / 0)
        assert run(shapes, backbone, **options).code == 1
    monkeypatch.setattr(runner, "_step", lambda method, seen: step(method, seen) if len(seen) >= 3 else 1 / 0)
    resumed = run(shapes, backbone, **options).json
    assert numbers(resumed) == numbers(clean) and clean["image_passes"] > 0
    assert [task.get("losses") for task in resumed["tasks"]] == [task.get("losses") for task in clean["tasks"]]


def test_the_merge_hook_replaces_the_rule(tasks):
    method = trained(f"{ROOT}/examples/largest_magnitude.py:LargestMagnitude", tasks[:2])
    first, second = method.start.vector, method.newest.vector
    assert torch.equal(method.merged.vector.abs(), torch.maximum(first.abs(), second.abs()))


class Probe(Learner):
    scheduler_interval = "step"

    def __init__(self, width, classes):
        super().__init__()
        self.tokens, self.head, self.rates = nn.Parameter(torch.zeros(1, 2, width)), nn.Linear(width, classes), []

    def features(self, vit, pixels):
        return vit(pixels, tokens=self.tokens.expand(len(pixels), -1, -1))

    def loss(self, vit, pixels, labels):
        return functional.cross_entropy(self.head(self.features(vit, pixels)), labels) + 0 * vit(pixels, blocks=1).sum()

    def optimizer(self):
        self.adam = torch.optim.Adam(self.parameters(), 0.08)
        return self.adam, torch.optim.lr_scheduler.ExponentialLR(self.adam, 0.5)

    def after_step(self):
        self.rates.append(self.adam.param_groups[0]["lr"])
        self.tokens.clamp_(-0.01, 0.01)


def test_a_learners_optimiser_schedule_and_hook_are_used_and_its_passes_counted(tasks):
    bench, learner = make_method("simplecil").bench, Probe(24, 2)
    bench.fit(Task.of(tasks[0]), learner, Schedule(epochs=2, batch_size=8))
    assert learner.rates == [0.08, 0.04, 0.02, 0.01] and learner.tokens.abs().max() == 0.01
    assert bench.bill.passes == 2 * 12 * (2 + 1 / 3) and len(bench.journal.losses) == 2
    assert bench.encode(tasks[0].test.images, learner).shape == (8, 24) and bench.bill.passes == 56 + 8


def test_tokens_join_the_sequence_before_the_patches():
    vit, pixels, tokens = make_vit(), torch.rand(2, 3, 16, 16), torch.randn(2, 5, 24)
    plain = vit._pos_embed(vit.patch_embed(pixels))
    expected = vit.norm(vit.blocks(torch.cat([plain[:, :1], tokens, plain[:, 1:]], 1)))
    run_it = make_method("simplecil").bench.vit
    for read, part in (("tokens", expected), ("prompts", expected[:, 1:6]), ("feature", expected[:, 0])):
        torch.testing.assert_close(run_it(pixels, tokens=tokens, read=read), part, atol=1e-5, rtol=0)
    with pytest.raises(ValueError, match="image, length, width"):
        run_it(pixels, tokens=tokens[0])
    with pytest.raises(ValueError, match="before the last"):
        run_it(pixels, patch_means=(2,))


def test_an_interrupted_step_does_not_change_the_next_training(tasks, monkeypatch):
    engine, clean = make_engine(), trained("aper", tasks[:1]).adapter
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "before_step", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            trained("aper", tasks[:1], engine=engine)
    assert trained("aper", tasks[:1], engine=engine).adapter.key == clean.key


def test_an_adapters_key_covers_names_and_shapes():
    values = torch.arange(6.0)
    forms = [{"a": values}, {"b": values}, {"a": values.view(2, 3)}, {"a": values[:2], "b": values[2:]}]
    assert len({Adapter(weights).key for weights in forms}) == 4


def test_a_task_of_one_class_is_not_trained_on(shapes, backbone):
    ended = run(shapes, backbone, split="B0-Inc1", method="aper")
    assert "trains nothing" in ended.err and "trains nothing" in ended.json["warnings"][0]
    assert ended.json["image_passes"] == 2 * (48 + 32)


class Count(Stateful):
    remembers = ("images",)

    def __init__(self, images):
        self.images = images


class BackwardCompatible(Method):
    """Keeps modules and parts that `setup` did not make."""

    remembers = ("heads", "counts")

    def setup(self):
        self.heads, self.counts = nn.ModuleList(), []

    def learn(self, task):
        assert self.bench.task_count == 4 and self.bench.device.type == "cpu"
        self.heads.append(nn.Sequential(nn.Linear(self.bench.width, task.classes), nn.Identity()))
        means = self.bench.class_means(task, [None])[:, 0]
        self.heads[-1][0].weight.data, self.heads[-1][0].bias.data = means, -means.square().sum(1) / 2
        self.counts.append(Count(len(task.images)))

    def score(self, images):
        features = self.bench.features(images, [None])[:, 0]
        return torch.cat([head(features) for head in self.heads], 1) + sum(count.images for count in self.counts)


class Hoarder(BUILT_IN["simplecil"]):
    remembers = ("prototypes", "head", "task")
    task = None

    def learn(self, task):
        self.task = task
        super().learn(task)


class LearnsFromTests(BUILT_IN["simplecil"]):
    remembers, scored = ("prototypes", "head", "scored"), 0

    def score(self, images):
        self.scored += 1
        return super().score(images)


def test_modules_and_parts_are_remembered():
    assert check_method(BackwardCompatible) is None


@pytest.mark.parametrize(("kind", "complaint"), [(Hoarder, "keeps_images"), (LearnsFromTests, "learns from test")])
def test_the_contract_catches_kept_images_and_a_changing_state(kind, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_method(kind)


class Deep(BUILT_IN["simplecil"]):
    def learn(self, task):
        self.bench.vit(torch.zeros(1, 3, 16, 16), prefixes={4: [torch.zeros(1, 2, self.bench.width)] * 2})
        super().learn(task)


class Mistyped(BUILT_IN["aper"]):
    def score(self, images):
        return self.settings.rate


def test_the_contract_has_blocks_enough_and_says_where_a_method_crashed():
    assert check_method(Deep) is None
    with pytest.raises(AssertionError, match=r"AttributeError.*'rate'.* at .*test_training.py:\d+"):
        check_method(Mistyped)
    assert "one class" not in acmap("check-method", "acmap").err


class OwnNetwork(BUILT_IN["simplecil"]):
    def learn(self, task):
        make_vit()(self.bench.decode(task.images) / 255)
        super().learn(task)


def test_passes_that_were_not_counted_show_as_unknown(shapes, backbone):
    result = public.run(OwnNetwork, shapes, "B0-Inc4", backbone=backbone, settings={"image_size": 16})
    page = public.load_results("out/run").report()
    assert result.image_passes is None and "| unknown |" in (page.parent / "tables/cost.md").read_text()


@pytest.mark.parametrize("name", ["l2p", "dualprompt", "coda-prompt", "slca", "tuna", "mos", "acmap-plus"])
def test_a_learner_needs_nothing_that_stays_on_the_cpu(tasks, name):
    """The meta device stands in for a GPU: it refuses to mix its tensors with the CPU's."""
    method, meta, learners = make_method(name, lr=0.01), torch.device("meta"), []
    fit = method.bench.fit
    method.bench.fit = lambda task, learner, schedule: (
        learners.append(copy.deepcopy(learner)) or fit(task, learner, schedule)
    )
    for task in tasks[:2]:
        method.learn(Task.of(task))

    def vit(pixels, adapter=None, tokens=None, prefixes=None, read="feature"):
        given = [*(adapter.parameters() if adapter else ()), tokens, *sum((prefixes or {}).values(), ())]
        assert all(each is None or each.is_meta for each in given)
        return torch.empty(len(pixels), *[2] * (read != "feature"), 24, device=meta)

    vit.class_position, learner = torch.empty(24, device=meta), learners[-1]
    for module in learner.modules():
        module.forward = vit if type(module).__name__ == "Backbone" else module.forward
    assert (
        learner.to(meta)
        .loss(vit, torch.empty(4, 3, 16, 16, device=meta), torch.empty(4, dtype=torch.long, device=meta))
        .is_meta
    )


def test_a_learner_gets_its_mode_back_and_keeps_no_gradients():
    learner = Probe(24, 2).eval()
    with working(learner, torch.device("cpu"), training=True):
        learner.head.weight.sum().backward()
        assert learner.head.training
    assert not learner.head.training and learner.head.weight.grad is None


def test_tensors_in_a_learners_lists_go_to_the_device():
    learner = Learner()
    learner.kept = {"means": [torch.zeros(1)]}
    with pytest.raises(NotImplementedError, match="meta"), working(learner, torch.device("meta"), training=False):
        assert learner.kept["means"][0].is_meta  # It cannot come back from there, which ends the loan with an error.


def test_a_diverged_training_is_an_error(tasks):
    bench = make_method("simplecil").bench
    with pytest.raises(FloatingPointError, match="lr=1e"):
        bench.train(Task.of(tasks[0]), bench.fresh_adapter(tasks[0], Recipe(rank=4)), Recipe(rank=4, lr=1e30, epochs=4))
