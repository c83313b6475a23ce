"""What methods ask for work: it answers from the cache or the engine, and charges the run either way."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import torch
from torch import Tensor

from acmap.datasets.images import Images
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.billing import Bill, Meter
from acmap.engine.cache import Cache, Cost, Unit
from acmap.engine.epoch_checkpoint import EpochCheckpoint
from acmap.engine.journal import Journal
from acmap.engine.learner import Backbone, Learner, Vit, working
from acmap.engine.learner_state import OtherState, tensors_digest
from acmap.engine.pretrained import Pretrained, own_state, unshare_trainable
from acmap.engine.protocol import NO_CHECKPOINT, Adapters, Backend, Checkpoint, Loss
from acmap.engine.rows import Rows
from acmap.engine.seeds import derive_seed
from acmap.engine.settings import Recipe, Schedule
from acmap.engine.task import Inputs, Task
from acmap.engine.training import SeededRecipeLearner
from acmap.support.documents import take
from acmap.support.errors import UserError
from acmap.support.files import digest
from acmap.support.terminal import say_once

ONE_CLASS = "A task of one class gives no gradient under a loss over the task's own classes, so it trains nothing."
_NOT_CACHED = "The training of {} is not cached: it may change {}, which is not in its state_dict."
_WEIGHT = "weight "  # sets a trained unit's weights apart from its journal
_unit_key = lru_cache(2**17)(digest)


class Workbench:
    """A method's way to the backbone. All tensors that it returns are on the CPU."""

    def __init__(self, engine: Backend, cache: Cache, seed: int, task_count: int | None = None, code: str = "") -> None:
        """`code` names the version of the method that asks, so that an edited learner finds no stale work."""
        self._engine, self._cache, self._code = engine, cache, code
        self.seed = seed
        self.task_count = task_count  # None for a model that is taught lesson by lesson
        self.width, self.depth, self.device = engine.width, engine.depth, engine.device
        self.has_blocks = engine.has_blocks
        self.rows = Rows()
        self.journal = Journal()
        self.epoch_checkpoints: Path | None = None  # the folder from which a killed training goes on
        engine.begin_run()
        self.vit = Vit(engine)
        self._meter = Meter(engine, cache, self.vit)

    def __deepcopy__(self, memo: object) -> "Workbench":
        return self

    @property
    def bill(self) -> Bill:
        return self._meter.bill

    @bill.setter
    def bill(self, bill: Bill) -> None:
        self._meter.bill = bill

    def billing(self, state_bytes: int) -> AbstractContextManager[None]:
        return self._meter.method_at_work(state_bytes)

    def generator(self, *purpose: int | str) -> torch.Generator:
        """Random numbers that depend on the run's seed and on `purpose` alone."""
        return torch.Generator().manual_seed(derive_seed(self.seed, *purpose))

    def log(self, name: str, value: float | Tensor) -> None:
        """Keep a number for the present task's result."""
        self.journal.logged[str(name)].append(torch.as_tensor(value).detach().float().reshape(()).clone())

    def warn(self, message: str) -> None:
        """Tell the user, here and in the result."""
        self.journal.warnings.append(message)
        say_once(logging.WARNING, message)

    def fresh_adapter(self, task: Task, recipe: Recipe) -> Adapter:
        """A random init, which changes no feature yet."""
        return self._engine.initial_adapter(recipe, derive_seed(self.seed, "init", task.index))

    def private_backbone(self) -> Backbone:
        """A frozen copy of the timm model, to change in any way. Only what differs from the original is stored."""
        return Backbone(self._engine.private_backbone(), self.vit)

    def trainable_backbone(self) -> Backbone:
        backbone = self.private_backbone().requires_grad_(True)
        unshare_trainable(backbone)
        return backbone

    def pretrained(self, name: str) -> Pretrained:
        return self._engine.pretrained(name)

    def train(self, task: Task, start: Adapter, recipe: Recipe) -> Adapter:
        """Train an adapter by the papers' recipe."""
        if task.classes == 1:
            self.warn(ONE_CLASS)
            return start
        recipe = take(Recipe, dict(recipe))  # A method's other settings must not keep it from sharing.
        learner = SeededRecipeLearner(start, task.classes, self.width, recipe)
        seed = derive_seed(self.seed, "train", task.index)
        key = digest(self._engine.identity, task.key, start.key, dict(recipe), seed)
        self._fit(task, learner, recipe, seed, key, is_shared=True)
        return learner.adapter.frozen()

    def fit(self, task: Task, learner: Learner, schedule: Schedule) -> None:
        """Train a learner in place."""
        if not isinstance(schedule, Schedule):
            raise UserError("bench.fit takes an acmap.Schedule. Let the method's Settings inherit from it.")
        if task.classes == 1 and not learner.learns_from_one_class:
            self.warn(ONE_CLASS)
            return
        self.journal.fits += 1
        seed = derive_seed(self.seed, "fit", task.index, self.journal.fits)
        key = digest(self._identity(learner), task.key, dict(take(Schedule, dict(schedule))), seed)
        self._fit(task, learner, schedule, seed, key, is_shared=learner.cache_key() is not None)

    def features(self, images: Inputs, adapters: Adapters) -> Tensor:
        """(image, adapter, width). None stands for the frozen backbone."""
        if len(images) == 0:
            return torch.empty(0, len(adapters), self.width)
        if isinstance(images, Images):
            with self._meter.answering():
                return self._stacked("features", images, adapters, self._feature_units(images, adapters))
        with self._uncached(len(images) * len(adapters)):
            return self._engine.encode(images, adapters)

    def class_means(self, task: Task, adapters: Adapters) -> Tensor:
        """(class, adapter, width), over the task's training images. They are far smaller to keep than the features."""
        with self._meter.answering():
            keys = [_unit_key(self._engine.identity, task.key, adapter and adapter.key) for adapter in adapters]
            file_name = self._cache_file(task.images)
            units = [self._cache.get("means", key, file_name) for key in keys]
            missing = [position for position, unit in enumerate(units) if unit is None]
            encoded = self._feature_units(task.images, [adapters[position] for position in missing], keep=False)
            for position, (tensors, cost, _) in zip(missing, encoded, strict=True):
                units[position] = unit = Unit({"means": task.means(tensors["features"])}, cost)
                self._cache.put("means", keys[position], unit, file_name)
            return self._stacked("means", task.images, adapters, [unit for unit in units if unit])

    def encode(self, images: Inputs, learner: Learner, *, augmentation: Schedule | None = None) -> Tensor:
        """`learner.features` of each image, without dropout or gradients. `augmentation` gives a schedule's crops."""

        def work() -> Tensor:
            with working(learner, self.device, training=False):
                return self._engine.apply(images, partial(learner.features, self.vit), augmentation)

        if augmentation or not isinstance(images, Images) or learner.cache_key() is None:
            with self._uncached():
                return work()
        with self._meter.answering():
            key, file_name = digest(self._identity(learner), images.key), self._cache_file(images)
            if (unit := self._cache.get("features", key, file_name)) is None:
                with self._meter.measuring() as cost:
                    unit = Unit({"features": work()}, cost())
                self._cache.put("features", key, unit, file_name)
            self._meter.charge(unit.cost, key)
            return unit.tensors["features"].clone()

    def pixels(self, images: Inputs, *, augmentation: Schedule | None = None) -> Tensor:
        """As a learner gets them: normalised, and on the device."""
        return self._engine.pixels(images, augmentation)

    def decode(self, images: Images) -> Tensor:
        """Framed uint8 pixels. Their features bypass the cache."""
        return self._engine.decode(images)

    def _fit(self, task: Task, learner: Learner, schedule: Schedule, seed: int, key: str, *, is_shared: bool) -> None:
        """The one way by which anything is trained: from the cache, or by the engine from its last epoch."""
        self.journal.trainings += 1
        checkpoint = self._checkpoint_path(task, learner)
        with self._meter.answering(), self._cache.lock(key) if is_shared else nullcontext():
            if is_shared and (unit := self._cache.get("adapters", key)):
                weights = {n.removeprefix(_WEIGHT): each for n, each in unit.tensors.items() if n.startswith(_WEIGHT)}
                learner.load_state_dict(weights, strict=False)
            else:
                other_state = OtherState(learner, self) if is_shared else None
                unit = self._optimise(task, learner, schedule, seed, checkpoint)
                if other_state and (changed := other_state.changed()):
                    say_once(logging.INFO, _NOT_CACHED.format(type(learner).__name__, changed[0]))
                elif other_state:
                    weights = {_WEIGHT + name: each.cpu().clone() for name, each in own_state(learner).items()}
                    self._cache.put("adapters", key, Unit(unit.tensors | weights, unit.cost))
            self._meter.charge(unit.cost, key if is_shared else None)
        self.journal.replay(unit.tensors)
        trained = sum(each.numel() for each in learner.parameters() if each.requires_grad)
        self.journal.trained_parameters = max(self.journal.trained_parameters, trained)

    def _optimise(self, task: Task, learner: Learner, schedule: Schedule, seed: int, checkpoint: Path | None) -> Unit:
        """Its cost, and what it logged."""
        loss: Loss = partial(learner.loss, self.vit)
        if type(learner).loss_at is not Learner.loss_at:  # The engine then carries positions in the place of labels.
            loss = partial(self._loss_at, learner, task.labels.to(self.device))
            task = replace(task, labels=torch.arange(len(task.labels)))
        with self._own_journal() as journal, self._meter.measuring() as cost:
            with working(learner, self.device, training=True):
                self._engine.optimise(task, learner, loss, schedule, seed, self._checkpoint(checkpoint))
            journal.losses += self._engine.losses
            return Unit(journal.as_tensors(), cost())

    def _loss_at(self, learner: Learner, labels: Tensor, pixels: Tensor, positions: Tensor) -> Tensor:
        return learner.loss_at(self.vit, pixels, labels[positions], positions)

    def _checkpoint_path(self, task: Task, learner: Learner) -> Path | None:
        """Named by its place in the run, and not by the learner's first values, which another node rounds otherwise."""
        if self.epoch_checkpoints is None:
            return None
        shapes = {name: list(each.shape) for name, each in own_state(learner).items()}
        name = digest(self._engine.identity, task.key, self.journal.trainings, shapes)
        return self.epoch_checkpoints / f"{name}.safetensors"

    def _checkpoint(self, path: Path | None) -> Checkpoint:
        if path is None:
            return NO_CHECKPOINT
        return EpochCheckpoint(path, self.device, self._meter, self.journal, bench=self)

    @contextmanager
    def _own_journal(self) -> Iterator[Journal]:
        """What is logged during a training is cached with it."""
        outer, self.journal = self.journal, Journal(warnings=self.journal.warnings)
        try:
            yield self.journal
        finally:
            self.journal = outer

    @contextmanager
    def _uncached(self, passes: int = 0) -> Iterator[None]:
        with self._meter.answering(), self._meter.measuring(passes) as cost:
            yield
            self._meter.charge(cost())

    def _feature_units(self, images: Images, adapters: Adapters, *, keep: bool = True) -> list[Unit]:
        """What the cache lacks is encoded in one go, which shares the decoding and the first block."""
        keys = [_unit_key(self._engine.identity, images.key, adapter and adapter.key) for adapter in adapters]
        file_name = self._cache_file(images)
        units = {key: unit for key in keys if (unit := self._cache.get("features", key, file_name))}
        if missing := {key: adapter for key, adapter in zip(keys, adapters, strict=True) if key not in units}:
            with self._meter.measuring(len(images) * len(missing)) as cost:
                features = self._engine.encode(images, list(missing.values()))
                seconds, _, peak = cost()
            for key, part in zip(missing, features.unbind(1), strict=True):
                units[key] = Unit({"features": part.contiguous()}, Cost(seconds / len(missing), len(images), peak))
                if keep:
                    self._cache.put("features", key, units[key], file_name)
        return [units[key] for key in keys]

    def _stacked(self, kind: str, images: Images, adapters: Adapters, units: list[Unit]) -> Tensor:
        """Means and features of the same images and adapter are one charge, under the name that checkpoints hold."""
        for adapter, unit in zip(adapters, units, strict=True):
            self._meter.charge(unit.cost, _unit_key(self._engine.identity, images.key, adapter and adapter.values_key))
        return torch.stack([unit.tensors[kind] for unit in units], dim=1)

    def _cache_file(self, images: Images) -> str:
        """All units of one set of images share a file, so that files grow with the tasks and not with their pairs."""
        return "" if images.is_excerpt else _unit_key(self._engine.identity, images.key)

    def _identity(self, learner: Learner) -> str:
        weights = tensors_digest(own_state(learner))
        return digest(self._engine.identity, self._code, type(learner).__qualname__, learner.cache_key(), weights)
