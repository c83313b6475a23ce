"""InfLoRA: LoRA on keys and values, confined to directions of the input that earlier tasks did not use."""

import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from acmap.engine.learner import Backbone
from acmap.engine.settings import Schedule
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.classifier import Classifier, TunedBackbone, rescue_lone_class
from acmap.methods.parts.prompts import ADAM_RATE, WithTaskCount, coda_schedule, planned_tasks


class InfLoRA(Method):
    class Settings(Schedule, WithTaskCount):
        batch_size: int = Field(128, ge=1)
        lr: float = Field(5e-4, gt=0, description=ADAM_RATE)
        rank: int = Field(10, ge=1, le=4096)
        protected_share: float = Field(0.95, gt=0, le=1)  # of a task's inputs; it rises toward 1 over the tasks

    title = "InfLoRA"
    citation = "Liang and Li, CVPR 2024"
    verified = "scores and losses match its authors' code"
    departures = "Classes are in the protocol's order, where the authors leave them unshuffled."
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    needs_blocks = True
    timing_settings: ClassVar = {"epochs": 1}
    dataset_settings: ClassVar = {"imagenet-r": {"epochs": 50, "protected_share": 0.98}}
    remembers = ("learner", "bases")

    def setup(self) -> None:
        self.learner = KeysAndValues(self.bench.private_backbone(), Classifier(self.bench.width), self.settings)
        self.bases = [torch.empty(self.bench.width, 0)] * self.bench.depth  # of the directions in use, by block

    def learn(self, task: Task) -> None:
        settings = self.settings
        unused = [leading(moment, basis)[0] for moment, basis in zip(self.moments(task), self.bases, strict=True)]
        self.learner.begin([directions[:, : settings.rank].T / 3**0.5 for directions in unused])
        self.learner.head.grow_as_torch(task.classes)
        self.bench.fit(task, self.learner, settings)
        progress = min(task.index / planned_tasks(self), 1)
        share = settings.protected_share + (1 - settings.protected_share) * progress
        self.bases = [grown(basis, moment, share) for moment, basis in zip(self.moments(task), self.bases, strict=True)]
        rescue_lone_class(self.bench, task, self.learner)

    def score(self, images: Inputs) -> Tensor:
        scores: Tensor = self.learner.head(self.bench.encode(images, self.learner))
        return scores

    def moments(self, task: Task) -> Tensor:
        """By block, the sum of xxᵀ over all tokens that enter its attention, in one augmented pass."""
        sums = torch.zeros(self.bench.depth, self.bench.width, self.bench.width, device=self.bench.device)

        def add(block: int, _: nn.Module, inputs: tuple[Tensor]) -> None:
            tokens = inputs[0].flatten(0, 1).float()
            sums[block].addmm_(tokens.T, tokens)

        with ExitStack() as hooks:
            for block, layer in enumerate(self.learner.layers):
                hooks.enter_context(layer.register_forward_pre_hook(partial(add, block)))
            self.bench.encode(task.images, self.learner, augmentation=self.settings)
        return sums.cpu()


def leading(moment: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """The main directions outside the basis, and the share of the moment's squared norm that each holds."""
    directions, strengths, _ = torch.linalg.svd(moment - basis @ (basis.T @ moment))
    return directions, strengths.square() / moment.square().sum()


def grown(basis: Tensor, moment: Tensor, wanted: float) -> Tensor:
    directions, shares = leading(moment, basis)
    held = 1 - shares.sum() + shares.cumsum(0) - shares  # before each direction is added
    count = int((held < wanted).sum())
    if basis.shape[1] == 0:
        count = max(count - 1, 1)  # as the authors have it
    return torch.cat([basis, directions[:, :count]], dim=1)[:, : len(basis)]


class KeysAndValues(TunedBackbone):
    """Two peft adapters on each qkv layer: all earlier tasks' updates side by side, and the new one."""

    def __init__(self, backbone: Backbone, head: Classifier, settings: Any) -> None:
        import peft  # It takes seconds, which listing the methods or planning a sweep should not.

        super().__init__(backbone, head, settings)
        for name in ("earlier", "new"):
            config = peft.LoraConfig(r=1, lora_alpha=1, target_modules=["qkv"])
            with warnings.catch_warnings(action="ignore"):  # that a second adapter is added
                peft.inject_adapter_in_model(config, backbone.model, name)
        for layer in self.layers:
            layer.set_adapter(["earlier", "new"])
            for name in ("earlier", "new"):
                _assign(layer, name, torch.empty(0, layer.in_features), torch.empty(layer.out_features, 0))

    @property
    def layers(self) -> list[Any]:
        return [block.attn.qkv for block in self.backbone.model.blocks]

    def begin(self, downs: list[Tensor]) -> None:
        for layer, down in zip(self.layers, downs, strict=True):
            earlier_down = torch.cat([each.weight for each in layer.lora_A.values()])
            earlier_up = torch.cat([each.weight for each in layer.lora_B.values()], dim=1)
            _assign(layer, "earlier", earlier_down, earlier_up)
            _assign(layer, "new", down, torch.zeros(layer.out_features, len(down)))
            layer.lora_B["new"].requires_grad_(True)

    def optimizer(self) -> Any:
        trained = [each for each in self.parameters() if each.requires_grad]
        return coda_schedule(torch.optim.Adam(trained, self.settings.lr), self.settings.epochs)

    def before_step(self) -> None:
        for layer in self.layers:
            layer.lora_B["new"].weight.grad[: layer.in_features] = 0  # The queries stay as they are.


def _assign(layer: Any, adapter: str, down: Tensor, up: Tensor) -> None:
    for part, weight in ((layer.lora_A[adapter], down), (layer.lora_B[adapter], up)):
        part.weight = nn.Parameter(weight.detach().to(part.weight.device).contiguous(), requires_grad=False)
