"""The one object that runs the backbone. It owns the device, the precision and the batching."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_leaves, tree_map_only

from acmap.datasets.images import Images
from acmap.datasets.transforms import Framing
from acmap.engine import devices
from acmap.engine.adapters import attach
from acmap.engine.adapters.adapter import Adapter, Form, TrainableAdapter, is_down_projection
from acmap.engine.backbone import frozen
from acmap.engine.backbone.build import build_backbone, is_plain_vit
from acmap.engine.backbone.forward import Network, Stem
from acmap.engine.backbone.own_forward import own_forward
from acmap.engine.backbone.weights import Weights
from acmap.engine.learner import Vit, working
from acmap.engine.loading import Feeder
from acmap.engine.pretrained import Pretrained, pretrained_weights, private_copy
from acmap.engine.protocol import NO_CHECKPOINT, Adapters, Backend, Checkpoint, Loss, Pass, Trainee
from acmap.engine.seeds import seeded_globals
from acmap.engine.settings import MATHS_VERSION, Encoding, Machine, Recipe, Schedule
from acmap.engine.task import Inputs, Task
from acmap.engine.training import (
    Batches,
    RecipeLearner,
    SeededRecipeLearner,
    TrainingHead,
    augmented_orders,
    run_epochs,
    training_orders,
)
from acmap.engine.uncounted import own_pass
from acmap.engine.warm_up import WarmUp
from acmap.support.errors import UserError
from acmap.support.files import digest

# Tokens in an inference batch: a CPU is fastest while activations fit its caches, a GPU when it is kept full.
_BATCH_TOKENS = {"cpu": 1600, "mps": 12_800, "cuda": 25_600}
_ADAPTERS_ON_DEVICE = 128
_GRAPHS = 256  # Past torch's own limit of 8, some methods would be timed compiled and others not.


class Engine(Backend):
    def __init__(self, vit: Any, fingerprint: str, encoding: Encoding, machine: Machine) -> None:
        self.device = devices.usable_device(machine.device)
        on_gpu = self.device.type == "cuda"
        self.precision = devices.choose_precision(encoding.precision, self.device)
        self.compiled = is_plain_vit(vit) and (on_gpu if machine.compile is None else machine.compile)
        self.identity = digest(MATHS_VERSION, fingerprint, {**dict(encoding), "precision": self.precision})
        self.vit = vit.to(self.device).eval().requires_grad_(False)
        self.notes = list(getattr(vit, "assumptions", []))
        self.has_blocks = is_plain_vit(vit)
        self.width = getattr(vit, "head_hidden_size", vit.num_features)
        self.depth = len(vit.blocks) if self.has_blocks else 1
        self.class_position = torch.zeros(self.width, device=self.device)
        if self.has_blocks and vit.cls_token is not None and vit.pos_embed is not None and not vit.no_embed_class:
            self.class_position = vit.pos_embed[0, 0]
        tokens = vit.patch_embed.num_patches + 1 if self.has_blocks else (encoding.image_size // 16) ** 2 + 1
        self.framing = Framing(encoding.image_size, encoding.crop_ratio)
        self.batch_size = max(1, min(512, _BATCH_TOKENS[self.device.type] // tokens))
        mean, deviation = (vit.pretrained_cfg[key] for key in ("mean", "std")) if encoding.normalize else (0.0, 1.0)
        self._mean, self._deviation = (torch.tensor(v, device=self.device).view(-1, 1, 1) for v in (mean, deviation))
        workers = devices.loader_workers(self.device) if machine.workers is None else machine.workers
        memory = devices.pixel_memory() if machine.pixels_gb is None else machine.pixels_gb * 1e9
        self._feeder = Feeder(self.framing, self.device, workers, resize_on_device=on_gpu, memory_bytes=memory)
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        can_pack = self.device.type == "cpu" and not self.compiled and self.has_blocks
        if machine.kernels == "packed" and not can_pack:
            raise UserError("kernels=packed is for a ViT on a CPU, without compiling.")
        self.packed = machine.kernels == "packed"
        if machine.kernels == "auto" and can_pack:
            self.packed = frozen.packing_pays(self.width, dtype)
        if self.packed or self.compiled:
            self.kernels = "packed" if self.packed else "compiled"
        self._frozen = frozen.freeze(self.vit, dtype, pack=self.packed) if self.has_blocks else self.vit
        self._pretrained = pretrained_weights(self.vit, self._frozen)
        self._networks: dict[Form | None, Network] = {}
        self._on_device: dict[str, dict[str, Tensor]] = {}
        self._warm_up = WarmUp(self.device)

    @classmethod
    def load(cls, weights: Weights, encoding: Encoding, machine: Machine) -> "Engine":
        return cls(build_backbone(weights, encoding.image_size), weights.fingerprint, encoding, machine)

    def initial_adapter(self, recipe: Recipe, seed: int) -> Adapter:
        self.require_blocks()
        generator, network = torch.Generator().manual_seed(seed), self._network((recipe.adapter, recipe.rank))
        weights = {name: torch.zeros(network.get_parameter(path).shape) for name, path in network.slots.items()}
        for name in filter(is_down_projection, weights):
            nn.init.kaiming_uniform_(weights[name], a=5**0.5, generator=generator)
        return Adapter(weights)

    def train(self, task: Task, start: Adapter, recipe: Recipe, seed: int) -> Adapter:
        """The papers' recipe, outside any run."""
        learner = SeededRecipeLearner(start, task.classes, self.width, recipe)
        with working(learner, self.device, training=True):
            self.optimise(task, learner, partial(learner.loss, Vit(self)), recipe, seed)
        return learner.adapter.frozen()

    def fit(self, start: Adapter, head: TrainingHead, batches: Batches, images: int, recipe: Recipe) -> Adapter:
        """The papers' recipe, on given uint8 batches."""
        learner = RecipeLearner(start, head, recipe)
        with working(learner, self.device, training=True):
            self._run_epochs(learner, partial(learner.loss, Vit(self)), batches, images, recipe, NO_CHECKPOINT)
        return learner.adapter.frozen()

    def optimise(
        self,
        task: Task,
        learner: Trainee,
        loss: Loss,
        schedule: Schedule,
        seed: int,
        checkpoint: Checkpoint = NO_CHECKPOINT,
    ) -> None:
        batches: Any = self._feeder.batches(training_orders(task, schedule, seed, checkpoint.epochs_done))
        with seeded_globals(seed, self.device), closing(batches):
            self._run_epochs(learner, loss, batches, len(task.images), schedule, checkpoint)

    def encode(self, images: Inputs, adapters: Adapters) -> Tensor:
        def under_each(pixels: Tensor) -> Tensor:
            if not self.has_blocks:
                return torch.stack([self.run(pixels, Pass(adapter)) for adapter in adapters], dim=1)
            with self._settings():
                stem = Stem(self._frozen, pixels)
                return torch.stack([self._finish(stem, Pass(adapter)) for adapter in adapters], dim=1)

        return self.apply(images, under_each)

    @torch.no_grad()
    def apply(
        self, images: Inputs, function: Callable[[Tensor], Tensor], augmentation: Schedule | None = None
    ) -> Tensor:
        return torch.cat([function(self.normalised(pixels)) for pixels in self._pixels(images, augmentation)]).cpu()

    def pixels(self, images: Inputs, augmentation: Schedule | None) -> Tensor:
        none = torch.empty(0, 3, self.framing.size, self.framing.size, device=self.device)
        return self.normalised(torch.cat([none, *self._pixels(images, augmentation)]))

    def run(self, pixels: Tensor, how: Pass) -> Tensor:
        if (
            how.adapter
            or how.tokens is not None
            or how.prefixes
            or how.blocks
            or how.read != "feature"
            or how.patch_means
        ):
            self.require_blocks()
        with self._settings():
            if how.backbone or not self.has_blocks:
                return own_forward(how.backbone or self.vit, pixels, how)
            return self._finish(Stem(self._frozen, pixels, how.tokens), how)

    def require_blocks(self) -> None:
        if not self.has_blocks:
            raise UserError(f"Adapters and prompts need the blocks of a plain ViT, not a {type(self.vit).__name__}.")

    def decode(self, images: Images) -> Tensor:
        return torch.cat([pixels.cpu() for pixels in self._pixels(images)])

    def private_backbone(self) -> nn.Module:
        return private_copy(self.vit, self._pretrained)

    def pretrained(self, name: str) -> Pretrained:
        return self._pretrained[name]

    def export(self, adapter: Adapter, folder: Path) -> None:
        attach.export(self.vit, adapter, folder)

    def begin_run(self) -> None:
        self._on_device.clear()

    def warm_up(self, adapters: Adapters, recipe: Recipe | None = None) -> bool:
        """Compile now for encoding, or with a recipe for training. Says whether there was need."""
        before = self.warm_up_seconds
        pixels = torch.zeros(2, 3, self.framing.size, self.framing.size, device=self.device)
        for adapter in adapters:
            lent = adapter.trainable(recipe.dropout).to(self.device) if adapter and recipe else adapter
            with seeded_globals(0, self.device):
                self.run(pixels, Pass(lent))
        return self.warm_up_seconds > before

    def take_peak_memory(self, host_cache_bytes: int) -> int:
        return devices.take_peak_memory(self.device, host_cache_bytes + self._feeder.bytes_kept)

    def _run_epochs(
        self, learner: Trainee, loss: Loss, batches: Batches, images: int, schedule: Schedule, checkpoint: Checkpoint
    ) -> None:
        normalised = ((self.normalised(pixels), labels) for pixels, labels in batches)
        self.losses = run_epochs(learner, loss, normalised, images, schedule, checkpoint)

    def _pixels(self, images: Inputs, augmentation: Schedule | None = None) -> Iterator[Tensor]:
        if augmentation:
            if not isinstance(images, Images):
                raise UserError("Only a task's images can be augmented, not pixels that are decoded already.")
            orders = list(augmented_orders(images, augmentation, self.batch_size))
            return (pixels for pixels, _ in self._feeder.batches(orders))
        if isinstance(images, Images):
            return self._feeder.framed(images.samples, self.batch_size)
        return map(self._feeder.send, images.split(self.batch_size))

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels / 255 - self._mean) / self._deviation

    @contextmanager
    def _settings(self) -> Iterator[None]:
        """Those of torch that a pass needs. They last only as long as it does."""
        with ExitStack() as stack:
            stack.enter_context(own_pass())
            if self.precision == "bf16":
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False))
            elif self.device.type == "cuda":
                stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
            if self.compiled:
                stack.enter_context(torch._dynamo.config.patch(cache_size_limit=_GRAPHS))
            yield

    def _finish(self, stem: Stem, how: Pass) -> Tensor:
        """The blocks of a pass, from a stem that other adapters may share."""
        adapter, blocks = how.adapter, how.blocks or self.depth
        network = self._network(adapter.form if adapter else None)
        network.set_dropout(adapter.dropout if isinstance(adapter, TrainableAdapter) and adapter.training else 0)
        weights = self._lent(network, adapter) if adapter else {}
        shares_first_block = blocks > 1 and not network.adapts_attention and 0 not in how.prefixes
        after_attention, tokens = stem.first_block() if shares_first_block else (None, stem.tokens)
        streams = (tokens, after_attention, dict(how.prefixes))
        options = (stem.prompts, how.read, blocks, how.patch_means)
        if self.compiled or self.device.type != "cpu":
            kind = (network.dropout, how.read, blocks, how.patch_means, tuple(how.prefixes), torch.is_grad_enabled())
            self._rehearse(kind, network, weights, streams, options)
        return self._call(network, weights, *streams, *options)

    def _rehearse(self, kind: Any, network: Network, weights: dict[str, Tensor], streams: Any, options: Any) -> None:
        """The first pass of each kind compiles and tunes kernels, which must be no method's cost."""
        # Cut off from what made them, or the rehearsal's backward pass would use up the real one's graph.
        copies = tree_map_only(Tensor, lambda each: each.detach().requires_grad_(each.requires_grad), streams)
        inputs = [each for each in tree_leaves(copies) if each is not None]
        self._warm_up.before(
            kind, partial(self._call, network, weights, *copies, *options), [*inputs, *weights.values()]
        )
        self.warm_up_seconds = self._warm_up.seconds

    def _call(self, network: Network, lent: dict[str, Tensor], x: Tensor, h: Any, prefixes: Any, *rest: Any) -> Tensor:
        count = x.shape[0]  # len() would fix the batch size in an export.
        if network.is_compiled:
            # A compiled graph takes any batch size but 1, which would be compiled on its own.
            x, h, prefixes = tree_map_only(Tensor, _any_batch_size, (x, h, prefixes))
        output: Tensor = functional_call(network, lent, (x, h, prefixes, *rest), tie_weights=False)
        return output[:count]

    def _network(self, form: Form | None) -> Network:
        if form not in self._networks:
            network = self._networks[form] = Network(self._frozen, form)
            if self.compiled:
                network.forward, network.is_compiled = _compile(network.forward), True  # type: ignore[method-assign]
        return self._networks[form]

    def _lent(self, network: Network, adapter: Adapter | TrainableAdapter) -> dict[str, Tensor]:
        if isinstance(adapter, TrainableAdapter) or self.device.type == "cpu":
            weights = adapter.weights
        else:
            if adapter.key not in self._on_device:
                if len(self._on_device) >= _ADAPTERS_ON_DEVICE:
                    self._on_device.clear()
                self._on_device[adapter.key] = adapter.unflatten(adapter.vector.to(self.device))
            weights = self._on_device[adapter.key]
        if weights.keys() != network.slots.keys():
            odd = min(weights.keys() ^ network.slots.keys())
            raise ValueError(f"The adapter does not fit this backbone: one has {odd}, and the other does not.")
        return {path: weights[name] for name, path in network.slots.items()}


def _any_batch_size(part: Tensor) -> Tensor:
    part = part.repeat(2, 1, 1) if len(part) == 1 else part.contiguous()
    torch._dynamo.maybe_mark_dynamic(part, 0)
    return part


def _compile(function: Any) -> Any:
    return torch.compile(function)
