"""The backbone's forward pass, less the work that cannot change what is read from it."""

from collections.abc import Mapping
from typing import Any

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.nn import functional

from acmap.engine.adapters import attach
from acmap.engine.adapters.adapter import Form
from acmap.engine.adapters.bottleneck import BottleneckLayer
from acmap.engine.backbone.frozen import FrozenLinear
from acmap.engine.protocol import Prefix, Read

Streams = tuple[Tensor, Tensor]  # a block's residual stream after attention, and after the MLP


class Stem:
    """A batch's tokens, and the frozen part of the first block, which every bottleneck adapter shares."""

    def __init__(self, vit: Any, images: Tensor, prompts: Tensor | None = None) -> None:
        self._vit, self.prompts = vit, 0 if prompts is None else prompts.shape[1]
        self._first_block: Streams | None = None
        tokens = vit._pos_embed(vit.patch_embed(images))
        if prompts is not None:
            tokens = torch.cat([tokens[:, : vit.num_prefix_tokens], prompts, tokens[:, vit.num_prefix_tokens :]], 1)
        self.tokens: Tensor = vit.norm_pre(tokens)

    def first_block(self) -> Streams:
        if self._first_block is None:
            self._first_block = _block(self._vit.blocks[0], self.tokens, None, None)
        return self._first_block


class Network(nn.Module):
    """A ViT, alone or under one form of peft adapter. An adapter's weights are lent to it for a call.

    The module tree never changes, so torch.compile builds one graph for all adapters.
    """

    def __init__(self, vit: Any, form: Form | None) -> None:
        super().__init__()
        self.vit = attach.with_adapter(vit, form).get_base_model() if form else vit
        self.slots = {name: f"vit.{path}" for name, path in attach.slots(self.vit).items()} if form else {}
        self.adapts_attention = form is not None and form[0] == "lora"
        self.is_compiled = False
        self.dropout: float | None = None
        self._dropouts = attach.dropouts(self.vit) if form else []

    def set_dropout(self, probability: float) -> None:
        if probability != self.dropout:
            self.dropout = probability
            for module in self._dropouts:
                module.p = probability
                module.train(probability > 0)

    def forward(
        self,
        x: Tensor,
        after_attention: Tensor | None,
        prefixes: Mapping[int, Prefix],
        prompts: int,
        read: Read,
        blocks: int,
        patch_means: tuple[int, ...] = (),
    ) -> Tensor:
        """`x` is the stem's tokens; or with `after_attention`, the two are the frozen first block's streams."""
        vit, h = self.vit, after_attention
        needed = {"feature": 1 if vit.global_pool == "token" else None, "prompts": vit.num_prefix_tokens + prompts}
        means = []
        for index, layer in enumerate(list(vit.blocks)[:blocks]):
            adapted = isinstance(layer, BottleneckLayer)
            if index or h is None:
                queries = needed.get(read) if index == blocks - 1 else None
                h, x = _block(layer.base_layer if adapted else layer, x, prefixes.get(index), queries)
            if adapted:
                x = layer.adapt(h, x)
            if index in patch_means:
                means.append(mean_patch(vit, x, prompts))
        tokens = vit.norm(x).float()
        if read == "prompts":
            tokens = tokens[:, vit.num_prefix_tokens : vit.num_prefix_tokens + prompts]
        output: Tensor = vit.fc_norm(vit.pool(tokens)) if read == "feature" else tokens
        return torch.cat([output, *means], dim=1) if means else output


def mean_patch(vit: Any, tokens: Tensor, prompts: int) -> Tensor:
    """Of a block's output, after the final norm."""
    patches: Tensor = vit.norm(tokens[:, vit.num_prefix_tokens + prompts :])
    return patches.float().mean(1)


def _block(block: Any, x: Tensor, prefix: Prefix | None, queries: int | None) -> Streams:
    """With `queries`, only that many leading tokens come out."""
    h = x[:, :queries] + block.ls1(_attend(block.attn, block.norm1(x), prefix, queries))
    return h, h + block.ls2(_mlp(block.mlp, block.norm2(h)))


def _attend(attention: Any, x: Tensor, prefix: Prefix | None, queries: int | None) -> Tensor:
    if queries and isinstance(attention.qkv, FrozenLinear) and attention.qkv.halves:
        to_query, to_key_and_value = attention.qkv.halves
        query, (key, value) = to_query(x[:, :queries]), to_key_and_value(x).chunk(2, dim=-1)
    else:
        query, key, value = attention.qkv(x).chunk(3, dim=-1)

    def by_head(tokens: Tensor) -> Tensor:
        return torch.unflatten(tokens, -1, (attention.num_heads, -1)).transpose(1, 2)

    query, key, value = attention.q_norm(by_head(query[:, :queries])), attention.k_norm(by_head(key)), by_head(value)
    if prefix:
        key = torch.cat([by_head(prefix[0]).to(key.dtype), key], 2)
        value = torch.cat([by_head(prefix[1]).to(value.dtype), value], 2)
    if value.is_cpu and value.dtype == torch.bfloat16 and value.requires_grad:
        mixed = (query * attention.scale @ key.mT).softmax(-1) @ value  # The fused backward is 3 to 5 times slower.
    else:
        mixed = functional.scaled_dot_product_attention(query, key, value)
    projected: Tensor = attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2)))
    return projected


def _mlp(mlp: Any, x: Tensor) -> Tensor:
    plain_gelu = type(mlp) is Mlp and type(mlp.act) is nn.GELU and mlp.act.approximate == "none"
    out: Tensor = mlp.fc2(mlp.norm(mlp.fc1.then_gelu(x))) if plain_gelu and type(mlp.fc1) is FrozenLinear else mlp(x)
    return out
