"""CaRE: in every block, an expert and a router for each task. An image takes the two routers that are surest of it."""

import copy
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from acmap.engine.learner import Backbone, Learner, Vit
from acmap.engine.settings import Schedule
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.adapter_training import COSINE_SCALE, WithMargin
from acmap.methods.parts.alignment import Alignment, align
from acmap.methods.parts.classifier import Classifier
from acmap.methods.parts.statistics import ClassStatistics

FREE = 0  # the mode that is told no task; mode j is task j's
_EXPERTS_A_ROUTER, _COOL_BLOCKS = 3, 6
_SMALL_BATCHES = {"batch_size": 16, "lr": 0.01, "epochs": 20, "shrink": True}


class CaRE(Method):
    class Settings(Schedule, Alignment, WithMargin):
        epochs: int = Field(60, ge=1)
        batch_size: int = Field(64, ge=1)
        lr: float = Field(0.05, gt=0)
        weight_decay: float = Field(5e-4, ge=0)
        dropout: float = Field(0.1, ge=0, lt=1)
        rank: int = Field(16, ge=1, le=4096)
        shared_rank: int = Field(64, ge=1, le=4096)
        align_epochs: int = Field(30, ge=0)
        align_lr: float = Field(0.005, gt=0)
        shrink: bool = False
        diagonal_covariance: bool = False
        distil_recognisers: bool = True
        modes_until: int = Field(61, ge=0)  # Past this task, only the free mode scores. The paper's rule is 0.

    title = "CaRE"
    citation = "Lou, Fu and Yu, ICML 2026"
    verified = "scores and losses match its authors' code"
    departures = "Old classes shrink most, not new ones. VTAB's classes are not shuffled."
    complexity = "O(T)"
    passes = "T + 1"
    plan = "exact"
    needs_blocks = True
    plan_settings: ClassVar = {"align_epochs": 0}
    timing_settings: ClassVar = {"epochs": 1, "align_epochs": 0}
    dataset_settings: ClassVar = {
        "imagenet-r": {"batch_size": 32, "lr": 0.02, "shrink": True},
        "imagenet-a": _SMALL_BATCHES
        | {"margin": 0.3, "align_epochs": 10, "align_lr": 0.01}
        | {"diagonal_covariance": True, "distil_recognisers": False},
        "omnibenchmark": _SMALL_BATCHES,
        "vtab": _SMALL_BATCHES | {"epochs": 30},
        "objectnet": {"epochs": 30, "shrink": True},
    }
    remembers = ("backbone", "head", "statistics")

    def setup(self) -> None:
        self.backbone = self.bench.private_backbone()
        blocks = self.backbone.model.blocks
        for index, block in enumerate(blocks):
            blocks[index] = RoutedBlock(block, self.bench.width, self.settings)
        self.head = Classifier(self.bench.width, cosine=True)
        self.statistics = ClassStatistics(self.bench.width, diagonal=self.settings.diagonal_covariance)

    def learn(self, task: Task) -> None:
        settings, earlier, mode = self.settings, self.statistics, task.index + 1
        self.head.grow(task.classes)
        for block in self.backbone.model.blocks:
            block.add_task(task.classes)
        phases = [(1.0, 0.5), (0.5, 0.0)] if task.index else [(1.0, 0.0)]  # the rate's first and last share
        schedule = settings.model_copy(update={"epochs": max(settings.epochs // len(phases), 1)})
        for rates in phases:
            self.bench.fit(task, Phase(self.backbone, self.head, schedule, rates), schedule)
            self.statistics = earlier.copy()
            self.statistics.add(task, self.bench.encode(task.images, Modes(self.backbone, [mode]))[:, 0])
            options = {"samples": 5 * settings.batch_size, "weight_decay": settings.weight_decay, "period": 5}
            align(self.head, self.statistics, settings, self.bench.device, logits=lambda c: COSINE_SCALE * c, **options)

    def score(self, images: Inputs) -> Tensor:
        tasks = len(self.head.task_sizes)
        modes = range(tasks + 1) if 1 < tasks <= self.settings.modes_until else [FREE]
        features = self.bench.encode(images, Modes(self.backbone, list(modes)))
        logits: Tensor = COSINE_SCALE * self.head(features.flatten(0, 1)).unflatten(0, features.shape[:2])
        if len(modes) == 1:
            return logits[:, FREE].softmax(1)
        surest = 1 + entropy(logits[:, 1:]).argmin(1)
        return logits[:, FREE].softmax(1) + logits[torch.arange(logits.shape[0]), surest].softmax(1)


def entropy(logits: Tensor) -> Tensor:
    beliefs = logits.float().softmax(-1)
    return -(beliefs * (beliefs + 1e-10).log()).sum(-1)


class Expert(nn.Module):
    def __init__(self, width: int, rank: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.down, self.up = nn.Linear(width, rank), nn.Linear(rank, width)
        self.scale = nn.Parameter(torch.zeros(width))
        for bias in (self.down.bias, self.up.bias):
            nn.init.zeros_(bias)

    def forward(self, h: Tensor) -> Tensor:
        out: Tensor = self.scale * self.up(self.dropout(self.down(self.norm(h)).relu()))
        return out


class RoutedBlock(nn.Module):
    """A timm block with the experts beside its MLP."""

    def __init__(self, block: nn.Module, width: int, settings: Any) -> None:
        super().__init__()
        self.block: Any = block
        self.width, self.rank, self.dropout = width, settings.rank, settings.dropout
        self.shared = Expert(width, settings.shared_rank, self.dropout)
        self.experts, self.routers, self.recognisers = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        self.mode, self.recognised = FREE, None  # Both are set for one call.

    def add_task(self, classes: int) -> None:
        expert, router = Expert(self.width, self.rank, self.dropout), nn.Linear(self.width, len(self.routers) + 1)
        norm = nn.LayerNorm(self.width)
        if older := [each.state_dict() for each in self.experts][:-1]:
            expert.load_state_dict({name: torch.stack([each[name] for each in older]).mean(0) for name in older[0]})
        for weight in (router.weight, norm.weight):
            nn.init.normal_(weight, std=0.02)
        nn.init.zeros_(router.bias)
        recogniser = nn.Sequential(norm, nn.Linear(self.width, classes))
        for parts, new in ((self.experts, expert), (self.routers, router), (self.recognisers, recogniser)):
            parts.requires_grad_(False).append(new)

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        h = x + block.ls1(block.attn(block.norm1(x)))
        out: Tensor = h + block.ls2(block.mlp(block.norm2(h))) + self.shared(h) + self.mixture(h)
        return out

    def mixture(self, h: Tensor) -> Tensor:
        tasks = self.mode or len(self.experts)
        outputs = [expert(h) for expert in self.experts[:tasks]]
        recognised = [recogniser(out[:, 0]) for recogniser, out in zip(self.recognisers, outputs, strict=False)]
        if self.recognised is not None:
            self.recognised.append(recognised[-1].float())
        entropies = torch.stack([entropy(each) for each in recognised], dim=1)
        if self.mode != FREE:
            entropies[:, -1] = -torch.inf  # A mode takes its own router in any case.
        routes = [top_shares(router(out[:, 0]), tasks) for router, out in zip(self.routers, outputs, strict=False)]
        chosen = entropies.topk(min(2, tasks), largest=False).indices
        shares = torch.stack(routes, dim=1).take_along_dim(chosen[..., None], dim=1).sum(1)
        return sum((share[:, None, None] * out for share, out in zip(shares.T, outputs, strict=True)), h.new_zeros(()))


def top_shares(logits: Tensor, experts: int) -> Tensor:
    """(image, expert): the softmax over a router's best experts, and 0 for the others and for later ones."""
    best, which = logits.float().topk(min(_EXPERTS_A_ROUTER, logits.shape[1]))
    return best.new_zeros(logits.shape[0], experts).scatter(1, which, best.softmax(1))


def in_mode(backbone: Backbone, pixels: Tensor, mode: int) -> tuple[Tensor, list[Tensor]]:
    """The features, and each block's logits of the mode's recogniser."""
    recognised: list[Tensor] = []
    for block in backbone.model.blocks:
        block.mode, block.recognised = mode, recognised
    try:
        return backbone(pixels), recognised
    finally:
        for block in backbone.model.blocks:
            block.mode, block.recognised = FREE, None


class Modes(Learner):
    def __init__(self, backbone: Backbone, modes: list[int]) -> None:
        super().__init__()
        self.backbone, self.modes = backbone, modes

    def features(self, vit: Vit, pixels: Tensor) -> Tensor:
        return torch.stack([in_mode(self.backbone, pixels, mode)[0] for mode in self.modes], dim=1)


class Phase(Learner):
    learns_from_one_class = False

    def __init__(self, backbone: Backbone, head: Classifier, settings: Any, rates: tuple[float, float]) -> None:
        super().__init__()
        self.backbone, self.head, self.settings, self.rates = backbone, head, settings, rates
        self.shared = nn.ModuleList(block.shared for block in backbone.model.blocks)
        self.anchors = copy.deepcopy(self.shared).requires_grad_(False)

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        mode = len(self.head.task_sizes)
        if mode > 1:  # The shared experts stay near their start.
            for own, anchor in zip(self.shared.parameters(), self.anchors.parameters(), strict=True):
                own.data.lerp_(anchor, 0.999)
        features, recognised = in_mode(self.backbone, pixels, mode)
        cosines = self.head(features)[:, -self.head.task_sizes[-1] :]
        terms = [self.block_loss(block, logits, cosines.detach(), labels) for block, logits in enumerate(recognised)]
        return self.margin_loss(cosines, labels) + sum(terms) / vit.depth

    def block_loss(self, block: int, logits: Tensor, cosines: Tensor, labels: Tensor) -> Tensor:
        if not self.settings.distil_recognisers:
            return functional.cross_entropy(logits, labels)
        heat = 1 if block < _COOL_BLOCKS else 2
        gap = functional.kl_div((logits / heat).log_softmax(1), (cosines / heat).softmax(1), reduction="batchmean")
        return (self.margin_loss(logits, labels) + heat**2 * gap) / 2

    def margin_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        margins = self.settings.margin * functional.one_hot(labels, logits.shape[1])
        return functional.cross_entropy(COSINE_SCALE * (logits - margins), labels)

    def optimizer(self) -> Any:
        settings, (first, last) = self.settings, self.rates
        trained = [each for each in self.parameters() if each.requires_grad]
        optimizer = torch.optim.SGD(trained, first * settings.lr, momentum=0.9, weight_decay=settings.weight_decay)
        return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.epochs, last * settings.lr)
