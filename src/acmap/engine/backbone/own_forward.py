"""A timm model's own forward pass. What a `Pass` asks for beyond that is done with hooks that last for the call."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from acmap.engine.backbone.forward import mean_patch
from acmap.engine.protocol import Pass, Prefix


def own_forward(model: Any, pixels: Tensor, how: Pass) -> Tensor:
    with ExitStack() as stack:
        if how.tokens is not None:
            stack.enter_context(model.norm_pre.register_forward_pre_hook(partial(_add_tokens, model, how.tokens)))
        for block, prefix in how.prefixes.items():
            stack.enter_context(_prefixed(model.blocks[block].attn, prefix))
        if how.blocks is not None:
            stack.enter_context(_set(model, "blocks", model.blocks[: how.blocks]))
        if torch.is_autocast_enabled("cpu") and torch.is_grad_enabled():
            # In bf16 on a CPU, the fused attention's backward pass is 3 to 5 times slower than the plain one's.
            for attention in (module for module in model.modules() if hasattr(module, "fused_attn")):
                stack.enter_context(_set(attention, "fused_attn", False))
        outputs: list[Tensor] = []
        for block in set(how.patch_means):
            stack.enter_context(model.blocks[block].register_forward_hook(lambda _, __, out: outputs.append(out)))
        output: Tensor = model(pixels) if how.read == "feature" else model.forward_features(pixels)
    prompts = 0 if how.tokens is None else how.tokens.shape[1]
    if how.patch_means:
        output = torch.cat([output, *(mean_patch(model, each, prompts) for each in outputs)], dim=1)
    if how.read == "prompts":
        output = output[:, model.num_prefix_tokens : model.num_prefix_tokens + prompts]
    return output.float()


def _add_tokens(model: Any, tokens: Tensor, _: object, inputs: tuple[Tensor]) -> Tensor:
    first = model.num_prefix_tokens
    return torch.cat([inputs[0][:, :first], tokens, inputs[0][:, first:]], dim=1)


@contextmanager
def _prefixed(attention: Any, prefix: Prefix) -> Iterator[None]:
    """Blank tokens go through the attention, take the prefix for their keys and values, and are dropped after it."""
    keys, values = prefix
    length = keys.shape[1]

    def put_in(_: object, __: object, qkv: Tensor) -> Tensor:
        rows = torch.cat([torch.zeros_like(keys), keys, values], dim=2)
        return torch.cat([rows.to(qkv.dtype), qkv[:, length:]], dim=1)

    with (
        attention.register_forward_pre_hook(lambda _, inputs: functional.pad(inputs[0], (0, 0, length, 0))),
        attention.qkv.register_forward_hook(put_in),
        attention.register_forward_hook(lambda _, __, output: output[:, length:]),
    ):
        yield


@contextmanager
def _set(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
