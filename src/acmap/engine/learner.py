"""Training that a method owns: its learner, and the backbone as the learner sees it."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from acmap.engine.adapters.adapter import Adapter, TrainableAdapter
from acmap.engine.pretrained import copies_of_pretrained, unshare_trainable
from acmap.engine.protocol import Backend, Pass, Prefix, Read
from acmap.engine.uncounted import takes_pixels


class Vit:
    """The frozen backbone. Its passes are differentiable, and counted."""

    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self.width, self.depth = engine.width, engine.depth
        self.class_position = engine.class_position  # the position embedding of the class token
        self.passes = 0.0
        self._is_running = False

    def __deepcopy__(self, memo: object) -> "Vit":
        return self

    def __call__(
        self,
        pixels: Tensor,
        *,
        adapter: Adapter | TrainableAdapter | None = None,
        tokens: Tensor | None = None,
        prefixes: Mapping[int, Prefix] | None = None,
        read: Read = "feature",
        blocks: int | None = None,
        patch_means: tuple[int, ...] = (),
    ) -> Tensor:
        """float32 outputs, after the final norm.

        `tokens`, (image, count, width), join the sequence as they are, before the patches. `prefixes` gives, by
        block, keys and values of (image, length, width) to put before that block's own. `read` is "feature" for
        (image, width), "prompts" for the outputs of `tokens`, or "tokens" for all. `blocks` stops after that many.
        `patch_means` names blocks whose mean patch tokens are joined to the feature, the earliest block first.
        """
        return self.run(pixels, Pass(adapter, tokens, prefixes or {}, read, blocks, patch_means=patch_means))

    def run(self, pixels: Tensor, how: Pass) -> Tensor:
        blocks = self.depth if how.blocks is None else how.blocks
        self._check(len(pixels), how, blocks)
        was_running, self._is_running = self._is_running, True
        try:
            output = self._engine.run(pixels, how)
        finally:
            self._is_running = was_running
        self.passes += len(pixels) * (2 if output.requires_grad else 1) * blocks / self.depth
        return output

    def _count_entry(self, _: nn.Module, inputs: tuple[Tensor]) -> None:
        """This and the next are hooks, for a private backbone that is run by its parts."""
        if not self._is_running:
            self.passes += len(inputs[0])

    def _count_gradient(self, _: nn.Module, __: object, output: Tensor) -> None:
        if not self._is_running and output.requires_grad:
            self.passes += len(output)

    def _check(self, images: int, how: Pass, blocks: int) -> None:
        if how.read not in get_args(Read) or (how.read == "prompts" and how.tokens is None):
            raise ValueError(f'read must be "feature", "tokens", or with tokens given "prompts"; not {how.read!r}.')
        if not 1 <= blocks <= self.depth or not set(how.prefixes) <= set(range(blocks)):
            raise ValueError(f"The backbone has blocks 0 to {self.depth - 1}, and prefixes must be on those that run.")
        if how.patch_means and (how.read != "feature" or not set(how.patch_means) <= set(range(blocks - 1))):
            raise ValueError(f'patch_means needs read="feature", and blocks before the last that runs, {blocks - 1}.')
        for part in (how.tokens, *(part for prefix in how.prefixes.values() for part in prefix)):
            if part is not None and (part.dim() != 3 or (len(part), part.shape[2]) != (images, self.width)):
                wanted = f"(image, length, width) = ({images}, any, {self.width})"
                raise ValueError(f"Tokens and prefixes must be {wanted}, not {tuple(part.shape)}.")


class Backbone(nn.Module):
    """A method's own copy of the backbone. Call it as `Vit` is called, without an adapter.

    `model` is an ordinary timm model: hooks, replaced modules and peft's tuners take effect as they do anywhere.
    """

    def __init__(self, model: Any, frozen: Vit) -> None:
        super().__init__()
        self.model, self._frozen = model, frozen
        if first := next(filter(takes_pixels, model.modules()), None):
            first.is_counted = True
            first.register_forward_pre_hook(frozen._count_entry)
            getattr(model, "norm", model).register_forward_hook(frozen._count_gradient)

    def forward(self, pixels: Tensor, **options: Any) -> Tensor:
        return self._frozen.run(pixels, Pass(adapter=None, backbone=self.model, **options))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Backbone":
        memo |= copies_of_pretrained(self) | memo
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


class Learner(nn.Module):
    """A method's own parameters, and how they are trained and used. `bench.fit` and `bench.encode` take it.

    `pixels` are floats, augmented and normalised; `labels` count from 0 within the task.
    """

    scheduler_interval: Literal["epoch", "step"] = "epoch"
    learns_from_one_class = True  # False for a loss that then has no gradient, so that no pass is spent on it

    def features(self, vit: Vit, pixels: Tensor) -> Tensor:
        """A row for each image, for `bench.encode`."""
        raise NotImplementedError(f"{type(self).__name__} must define features(vit, pixels).")

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define loss(vit, pixels, labels).")

    def loss_at(self, vit: Vit, pixels: Tensor, labels: Tensor, positions: Tensor) -> Tensor:
        """Define this in place of `loss` to know which of the task's images the batch holds."""
        return self.loss(vit, pixels, labels)

    def optimizer(self) -> torch.optim.Optimizer | tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
        """A new one for each `fit`, alone or with its scheduler."""
        raise NotImplementedError(f"{type(self).__name__} must define optimizer().")

    def before_step(self) -> None:
        """The gradients are there to clip or project."""

    def after_step(self) -> None:
        """Called without gradients."""

    def cache_key(self) -> Any:
        """To let runs share its work: JSON-like values that hold all that it depends on besides its `state_dict`."""
        return None


@contextmanager
def working(learner: nn.Module, device: torch.device, *, training: bool) -> Iterator[None]:
    """Lend the learner's tensors to the device. A method thus never meets a device that it did not ask for."""
    modules = [(module, module.training) for module in learner.modules()]
    stores = [store for module, _ in modules for store in _stores(vars(module))]
    homes = [(store, name, store[name].device) for store, name in stores if store[name].device != device]
    for store, name, _ in homes:
        _move(store, name, device)
    learner.train(training)
    if training:
        unshare_trainable(learner)
    try:
        yield
    finally:
        if training:
            learner.zero_grad()  # An interrupted step's gradients must not reach the next training.
        for module, was_training in modules:
            module.training = was_training
        for store, name, home in homes:
            _move(store, name, home)


def _stores(container: Any) -> Iterator[tuple[Any, Any]]:
    """The dict or list that holds each tensor, with its key there."""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(value, Tensor):
            yield container, key
        elif isinstance(value, dict | list):
            yield from _stores(value)


def _move(store: Any, name: Any, device: torch.device) -> None:
    value = store.get(name) if isinstance(store, dict) else next(iter(store[name:]), None)
    if isinstance(value, nn.Parameter):
        value.data = value.data.to(device)
    elif isinstance(value, Tensor):
        store[name] = value.to(device)
