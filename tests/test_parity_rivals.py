"""The real rival methods against what their authors' code returns (data/parity-rivals.safetensors).

The file gives the parameters, so `bench.fit` is replaced by putting them in place. All else is the method's own.
"""

import pytest
import torch
from parity import DATA, PARITY, adapter_under, as_files, assert_matches, parity_engine, parity_tasks, under
from safetensors.torch import load_file
from tiny import make_method

from acmap.methods.base import checked_scores, teach

pytestmark = pytest.mark.lowest
RIVALS = load_file(DATA / "parity-rivals.safetensors")
NAMES = {"l2p": "l2p", "dualprompt": "dualprompt", "coda": "coda-prompt"}
L2P_SELECTS = 3  # the one size that the file does not show


@pytest.fixture
def tasks(tmp_path):
    return parity_tasks(tmp_path)


@pytest.fixture
def test_images(tmp_path):
    return as_files("test", tmp_path)


def by_block(values, name):
    return torch.stack([value for _, value in sorted(under(f"{name}.", values).items())])


def prompt_parameters(prefix):
    """Under the learners' own names. The file has a tensor for each of CODA-Prompt's blocks."""
    values = under(prefix, RIVALS)
    if prefix.startswith("coda"):
        return {name: by_block(values, name) for name in ("prompts", "keys", "attention")}
    return {name: values[name] for name in ("prompts", "general", "expert", "keys") if name in values}


def prompt_method(key, task_count):
    given = prompt_parameters(f"{key}.")
    if key == "l2p":
        sizes = {"pool": len(given["prompts"]), "prompt_length": given["prompts"].shape[1], "selected": L2P_SELECTS}
    elif key == "dualprompt":
        sizes = {f"{part}_blocks": len(given[part]) for part in ("general", "expert")}
        sizes |= {f"{part}_length": given[part].shape[-2] for part in ("general", "expert")}
    else:
        blocks, components, length, _ = given["prompts"].shape
        sizes = {"prompt_blocks": blocks, "components": components, "prefix_length": length // 2}
    method = make_method(
        NAMES[key], parity_engine(), max_tasks=task_count, epochs=len(RIVALS["coda.schedule"]), **sizes
    )
    method.bench.fit = lambda task, learner, _: learner.load_state_dict(given | head_so_far(key, learner.head))
    return method


def head_so_far(key, head):
    return {f"head.{name}": value[: len(head.weight)] for name, value in under(f"{key}.head.", RIVALS).items()}


def assert_scores(method, tasks, test_images, prefix):
    expected, classes = under(prefix, RIVALS), 0
    for task in tasks:
        teach(method, task)
        classes += task.classes
        if (scores := expected.pop(str(task.index + 1), None)) is not None:
            assert_matches(checked_scores(method, test_images, classes), scores)
    assert not expected and f"{prefix}{len(tasks)}" in RIVALS


@pytest.mark.parametrize("key", NAMES)
def test_scores_of_the_prompt_methods(key, tasks, test_images):
    assert_scores(prompt_method(key, len(tasks)), tasks, test_images, f"{key}.scores.")


@pytest.mark.parametrize("key", NAMES)
def test_losses_and_gradients_of_the_prompt_methods(key, tasks):
    method, rows, first = prompt_method(key, len(tasks)), RIVALS["batch.index"].long(), 0
    labels = PARITY["train.labels"][rows].long()
    for task in tasks:
        teach(method, task)
        if labels.max() < first + task.classes:
            break
        first += task.classes
    learner = method.learner.train()
    loss = learner.loss(method.bench.vit, PARITY["train.images"][rows] / 255, labels - first)
    loss.backward()
    assert_matches(loss, RIVALS[f"{key}.train.loss"])
    expected = prompt_parameters(f"{key}.train.grad.") | head_so_far(f"{key}.train.grad", learner.head)
    assert_matches({name: parameter.grad for name, parameter in learner.named_parameters()}, expected)


def test_coda_prompts_schedule(tasks):
    optimizer, scheduler = prompt_method("coda", len(tasks)).learner.optimizer()
    rates = []
    for _ in RIVALS["coda.schedule"]:
        rates.append(scheduler.get_last_lr()[0] / optimizer.defaults["lr"])
        optimizer.step()
        scheduler.step()
    assert_matches(torch.tensor(rates), RIVALS["coda.schedule"].float())


def adapter_method(key, **settings):
    def put_in_place(task, learner, _):
        trained = adapter_under(f"adapter.{task.index + 1}.").trainable()
        learner.adapter.load_state_dict(trained.state_dict())
        learner.load_state_dict(head_so_far(key, learner.head), strict=False)

    rank = adapter_under("adapter.1.").form[1]
    method = make_method(key, parity_engine(), rank=rank, align_epochs=0, **settings)
    method.bench.fit = put_in_place
    return method


def test_scores_of_mos(tasks, test_images):
    assert_scores(adapter_method("mos"), tasks, test_images, "mos.scores.")


def test_scores_and_merge_of_tuna(tasks, test_images):
    assert_scores(method := adapter_method("tuna"), tasks, test_images, "tuna.scores.")
    assert_matches(method.universal.weights, under("tuna.merged.", RIVALS))


def test_scores_of_tuna_as_its_code_was_released(tasks, test_images):
    assert_scores(adapter_method("tuna", universal="last"), tasks, test_images, "tuna.scores_released.")


def test_scores_of_fecam(tasks, test_images):
    method = make_method("fecam", parity_engine())
    method.bench.train = lambda *_: adapter_under(f"adapter.{int(RIVALS['fecam.adapter'])}.")
    assert_scores(method, tasks, test_images, "fecam.scores.")


def test_nothing_else_in_the_file_is_left_but_what_is_optional():
    given = {"index", "head", "prompts", "keys", "attention", "general", "expert", "adapter"}
    expected = {"scores", "scores_released", "train", "merged", "schedule"}
    assert {name.split(".")[1] for name in RIVALS} - given - expected == {"train_pilot", "scores_pilot"}
