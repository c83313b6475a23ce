"""InfLoRA, SD-LoRA, MiN and CaRE, trained for real, against their authors' code (data/parity-recent.safetensors).

Their code learned six tasks of two classes from the images of parity.safetensors, in whole batches without augmentation
or dropout, on that file's ViT with its blocks repeated to a depth of 8. The file has each random initial value, each
step's loss and each task's scores. CaRE's first experts were given random scales: from zero, its recognisers magnify
rounding errors 300-fold. docs/methods.md gives the commits, and what it took to run them.
"""

import pytest
import torch
from parity import DATA, PARITY, as_files, assert_matches, under
from safetensors.torch import load_file
from tiny import make_engine, make_method, make_vit

from acmap import Task
from acmap.methods.base import checked_scores, teach

RECENT = load_file(DATA / "parity-recent.safetensors")
DEPTH, TASKS = 8, 6
UNCHANGED = {"epochs": 4, "batch_size": 128, "flip": False, "min_crop_area": 1}


def deep_engine():
    vit, state = make_vit(depth=DEPTH), under("backbone.")
    vit.load_state_dict({name: weight for name, weight in state.items() if "blocks" not in name}, strict=False)
    for index, block in enumerate(vit.blocks):
        block.load_state_dict(under(f"blocks.{index % 3}.", state))
    return make_engine(vit)


def start_inflora(learner, given):
    learner.head.weight[-2:], learner.head.bias[-2:] = given["weight"], given["bias"]


def start_sd_lora(learner, given):
    learner.head.weight[-2:] = given["weight"]
    for block, down in zip(learner.backbone.model.blocks, given["down"], strict=True):
        block.attn.qkv.down.copy_(down)


def start_min(learner, _):
    given = under("min.start.", RECENT)
    learner.network.projection.copy_(given["projection"])
    for (_, noise), down, up in zip(learner.network.backbone.model.blocks, given["down"], given["up"], strict=True):
        noise.down.copy_(down), noise.up.copy_(up)


def start_care(learner, given):
    if learner.rates[0] < 1:  # The second phase goes on from the first.
        return
    learner.head.weight[-2:] = given.pop("head")
    for index, block in enumerate(learner.backbone.model.blocks):
        for name, values in given.items():
            part, _, parameter = name.partition(".")
            module = block.shared if part == "shared" else getattr(block, f"{part}s")[-1]
            module.get_parameter(parameter).copy_(values[index])


CARE = {"lr": 0.0002, "rank": 3, "shared_rank": 5, "dropout": 0, "align_epochs": 0}
CASES = {
    "inflora": ("inflora", start_inflora, {"lr": 0.005, "rank": 2, "protected_share": 0.98, "max_tasks": TASKS}),
    "sd-lora": ("sd-lora", start_sd_lora, {"lr": 0.1, "later_lr_share": 0.5, "milestones": [3], "rank": 10}),
    "min": ("min", start_min, {"lr": 0.1, "rank": 6, "projection": 64}),
    "care": ("care", start_care, CARE),
    "care_plain": ("care", start_care, CARE | {"distil_recognisers": False, "margin": 0.3, "modes_until": 0}),
}


def outputs(case, folder):
    name, start, settings = CASES[case]
    method, found = make_method(name, deep_engine(), **UNCHANGED | settings), {}
    fit, train, test, labels = (
        method.bench.fit,
        as_files("train", folder),
        as_files("test", folder),
        PARITY["train.labels"],
    )

    def fit_from_their_start(task, learner, schedule):
        with torch.no_grad():
            start(learner, under(f"{name}.start.{task.index + 1}.", RECENT))
        fit(task, learner, schedule)

    method.bench.fit = fit_from_their_start
    for index in range(len(under(f"{case}.scores.", RECENT))):
        rows = (labels // 2 == index).nonzero()[:, 0]
        teach(method, Task(index, 2, train[rows.tolist()], labels[rows].long() % 2))
        found[f"losses.{index + 1}"] = torch.tensor(method.bench.journal.losses)
        found[f"scores.{index + 1}"] = checked_scores(method, test, 2 * index + 2)
    return found


@pytest.mark.parametrize("case", CASES)
def test_scores_and_losses(case, tmp_path):
    found = outputs(case, tmp_path)
    expected = {name: values.clone() for name, values in under(f"{case}.", RECENT).items() if "start" not in name}
    assert len(expected) >= 2 * 3
    assert_matches(found, expected)
    for spoiled in ("losses.3", "scores.3"):
        wrong = expected | {spoiled: expected[spoiled].clone()}
        wrong[spoiled].view(-1)[1] += 3e-5
        with pytest.raises(AssertionError):
            assert_matches(found, wrong)
