"""The one object that runs the backbone. It owns the device, the precision and the batching."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from acmap.datasets.images import Images
from acmap.datasets.transforms import Framing
from acmap.engine import devices
from acmap.engine.adapters.adapter import Adapter, is_down_projection
from acmap.engine.backbone.build import build_backbone
from acmap.engine.backbone.forward import Network, Stem
from acmap.engine.backbone.weights import Weights
from acmap.engine.loading import Feeder, Order
from acmap.engine.protocol import Adapters
from acmap.engine.seeds import seeded_globals
from acmap.engine.settings import MATHS_VERSION, Encoding, Machine, Recipe
from acmap.engine.task import Inputs, Task
from acmap.engine.training import TrainingHead, fit, training_orders
from acmap.support.files import digest

# Tokens in an inference batch: a CPU is fastest while activations fit its caches, a GPU when it is kept full.
_BATCH_TOKENS = {"cpu": 1600, "mps": 12_800, "cuda": 25_600}


class Engine:
    def __init__(self, vit: Any, fingerprint: str, encoding: Encoding, machine: Machine) -> None:
        self.device = devices.choose_device(machine.device)
        on_gpu = self.device.type == "cuda"
        if on_gpu and self.device.index is not None:
            torch.cuda.set_device(self.device)
        self.precision = devices.choose_precision(encoding.precision, self.device)
        if on_gpu and self.precision == "fp32":
            torch.backends.cudnn.allow_tf32 = False
        self.identity = digest(MATHS_VERSION, fingerprint, {**dict(encoding), "precision": self.precision})
        self.vit = vit.to(self.device).eval().requires_grad_(False)
        self.width: int = vit.embed_dim
        self.framing = Framing(encoding.image_size, encoding.crop_ratio)
        self.batch_size = max(1, min(512, _BATCH_TOKENS[self.device.type] // (vit.patch_embed.num_patches + 1)))
        mean, deviation = (vit.pretrained_cfg[key] for key in ("mean", "std")) if encoding.normalize else (0.0, 1.0)
        self._mean, self._deviation = (torch.tensor(v, device=self.device).view(-1, 1, 1) for v in (mean, deviation))
        workers = devices.loader_workers(self.device) if machine.workers is None else machine.workers
        self._feeder = Feeder(self.framing, self.device, workers, resize_on_device=on_gpu)
        self._compile = on_gpu if machine.compile is None else machine.compile
        self._networks: dict[tuple[str, int] | None, Network] = {}
        self._warm: set[tuple[object, ...]] = set()

    @classmethod
    def load(cls, weights: Weights, encoding: Encoding, machine: Machine) -> "Engine":
        return cls(build_backbone(weights, encoding.image_size), weights.fingerprint, encoding, machine)

    def initial_adapter(self, recipe: Recipe, seed: int) -> Adapter:
        generator, weights = torch.Generator().manual_seed(seed), {}
        for name, parameter in self._network((recipe.adapter, recipe.rank)).parameters.items():
            weights[name] = torch.zeros(parameter.shape)
            if is_down_projection(name):
                torch.nn.init.kaiming_uniform_(weights[name], a=5**0.5, generator=generator)
        return Adapter(weights)

    def train(self, task: Task, start: Adapter, recipe: Recipe, seed: int) -> Adapter:
        with seeded_globals(seed):
            head = TrainingHead(task.classes, self.width).to(self.device)
            batches = self._feeder.batches(training_orders(task, recipe, seed))
            return self.fit(start, head, batches, len(task.images), recipe)

    def fit(
        self, start: Adapter, head: TrainingHead, batches: Iterator[tuple[Tensor, Tensor]], images: int, recipe: Recipe
    ) -> Adapter:
        network = self._loaded(start)

        def forward(pixels: Tensor) -> Tensor:
            with self._autocast():
                return network(self._stem(pixels))

        network.set_dropout(recipe.dropout)
        try:
            with torch.enable_grad():
                fit(forward, network.parameters.values(), head, batches, images, recipe)
        finally:
            network.set_dropout(0)
        trained = Adapter(network.parameters)
        if not trained.vector.isfinite().all():
            raise FloatingPointError(f"Training diverged with lr={recipe.lr}. Try a smaller one.")
        return trained

    @torch.no_grad()
    def encode(self, images: Inputs, adapters: Adapters) -> Tensor:
        features, done = torch.empty(len(images), len(adapters), self.width, device=self.device), 0
        for pixels in self._pixels(images):
            with self._autocast():
                stem = self._stem(pixels)
                for column, adapter in enumerate(adapters):
                    features[done : done + len(pixels), column] = self._loaded(adapter)(stem)
            done += len(pixels)
        return features.cpu()

    def decode(self, images: Images) -> Tensor:
        return torch.cat([pixels.cpu() for pixels in self._pixels(images)])

    def export(self, adapter: Adapter, folder: Path) -> None:
        self._loaded(adapter).export(folder)

    def begin_run(self) -> None:
        for network in self._networks.values():
            network.adapters_on_device.clear()

    def warm_up(self, adapters: Adapters, recipe: Recipe | None = None) -> bool:
        wanted = {(adapter and adapter.form, recipe and recipe.dropout): adapter for adapter in adapters}
        cold = [adapter for graph, adapter in wanted.items() if self._compile and graph not in self._warm]
        for adapter in cold:
            pixels = torch.zeros(2, 3, self.framing.size, self.framing.size, dtype=torch.uint8)
            if adapter and recipe:
                with seeded_globals(0):
                    batch = pixels.to(self.device), torch.arange(2, device=self.device)
                    one_step = recipe.model_copy(update={"epochs": 1})
                    self.fit(adapter, TrainingHead(2, self.width).to(self.device), iter([batch]), 1, one_step)
            else:
                self.encode(pixels, [adapter])
        self._warm.update(wanted)
        return bool(cold)

    def take_peak_memory(self, host_cache_bytes: int) -> int:
        return devices.take_peak_memory(self.device, host_cache_bytes)

    def _pixels(self, images: Inputs) -> Iterator[Tensor]:
        size = self.batch_size
        if isinstance(images, Images):
            orders = (Order(images.samples[start : start + size]) for start in range(0, len(images), size))
            return (pixels for pixels, _ in self._feeder.batches(orders))
        if self.device.type == "cuda":
            return (part.pin_memory().to(self.device, non_blocking=True) for part in images.split(size))
        return (part.to(self.device) for part in images.split(size))

    def _stem(self, pixels: Tensor) -> Stem:
        return Stem(self.vit, (pixels / 255 - self._mean) / self._deviation)

    def _autocast(self) -> torch.autocast:
        # Its cache of cast weights would go stale when an adapter is swapped in place.
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16", cache_enabled=False)

    def _network(self, form: tuple[str, int] | None) -> Network:
        if form not in self._networks:
            with seeded_globals(0):  # peft's own init must not move the generator of whichever unit came first.
                self._networks[form] = Network(self.vit, form, _compile if self._compile else None)
            self._networks[form].set_dropout(0)
        return self._networks[form]

    def _loaded(self, adapter: Adapter | None) -> Network:
        network = self._network(adapter.form if adapter else None)
        if adapter:
            network.load(adapter)
        return network


def _compile(function: Any) -> Any:
    # Compute nodes often lack a C compiler; a run there should be slower, not lost.
    torch._dynamo.config.suppress_errors = True
    return torch.compile(function)
