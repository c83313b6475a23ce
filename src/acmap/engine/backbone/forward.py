"""The backbone's forward pass, less the work that cannot change the class token."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.nn import functional

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.adapters.bottleneck import PREFIX, BottleneckConfig, BottleneckLayer

_ADAPTERS_ON_DEVICE = 128


class Stem:
    """The part of a batch's pass that every adapter shares. It stays out of the backward pass."""

    def __init__(self, vit: Any, images: Tensor) -> None:
        self._vit = vit
        self._first_block: tuple[Tensor, Tensor] | None = None
        with torch.no_grad():
            self.tokens: Tensor = vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))

    def first_block(self) -> tuple[Tensor, Tensor]:
        if self._first_block is None:
            with torch.no_grad():
                self._first_block = _block(self._vit.blocks[0], self.tokens, last=len(self._vit.blocks) == 1)
        return self._first_block


class Network:
    """A frozen ViT, alone or with one peft adapter whose weights are swapped in place.

    The module tree never changes, so torch.compile builds one graph for all adapters.
    """

    def __init__(self, vit: Any, form: tuple[str, int] | None, compiler: Callable[..., Any] | None = None) -> None:
        self._lora = form is not None and form[0] == "lora"
        self.parameters: dict[str, nn.Parameter] = {}
        if form:
            self.peft_model = get_peft_model(_copy_sharing_weights(vit), _peft_config(*form)).eval()
            vit = self.peft_model.get_base_model()
            named = {_short_name(name): p for name, p in vit.named_parameters() if p.requires_grad}
            self.parameters = dict(sorted(named.items()))
            self._vector = nn.utils.parameters_to_vector(self.parameters.values()).detach()
            nn.utils.vector_to_parameters(self._vector, self.parameters.values())
        self._vit = vit
        self.adapters_on_device: dict[str, Tensor] = {}
        self._compiled = compiler(self._finish) if compiler else None

    def load(self, adapter: Adapter) -> None:
        if self._vector.device.type == "cpu":
            self._vector.copy_(adapter.vector)
            return
        if adapter.key not in self.adapters_on_device:
            if len(self.adapters_on_device) >= _ADAPTERS_ON_DEVICE:
                self.adapters_on_device.clear()
            self.adapters_on_device[adapter.key] = adapter.vector.to(self._vector.device)
        self._vector.copy_(self.adapters_on_device[adapter.key])

    def set_dropout(self, probability: float) -> None:
        for name, module in self._vit.named_modules():
            if isinstance(module, nn.Dropout) and (PREFIX in name or "lora_" in name):
                module.p = probability
                module.train(probability > 0)

    def export(self, folder: Path) -> None:
        """Save the loaded adapter in peft's format."""
        own = {name: p.detach().clone() for name, p in self.peft_model.named_parameters() if p.requires_grad}
        self.peft_model.save_pretrained(str(folder), state_dict=own, save_embedding_layers=False)

    def __call__(self, stem: Stem) -> Tensor:
        inputs: tuple[Tensor, ...] = (stem.tokens,) if self._lora else stem.first_block()
        if self._compiled is None:
            return self._finish(*inputs)
        # A compiled graph takes any batch size but 1, which would be compiled on its own.
        count = len(stem.tokens)
        inputs = tuple(part.repeat(2, 1, 1) if count == 1 else part for part in inputs)
        for part in inputs:
            torch._dynamo.maybe_mark_dynamic(part, 0)
        features: Tensor = self._compiled(*inputs)
        return features[:count]

    def _finish(self, h: Tensor, x: Tensor | None = None) -> Tensor:
        """From the first block's two streams, or with LoRA from the tokens, to the feature."""
        blocks = self._vit.blocks
        for depth, layer in enumerate(blocks):
            if depth or x is None:
                block = layer.base_layer if isinstance(layer, BottleneckLayer) else layer
                h, x = _block(block, h if x is None else x, last=depth == len(blocks) - 1)
            if isinstance(layer, BottleneckLayer):
                x = layer.adapt(h, x)
        assert x is not None
        features: Tensor = self._vit.norm(x[:, 0]).float()
        return features


def _block(block: Any, x: Tensor, *, last: bool) -> tuple[Tensor, Tensor]:
    """The residual stream after attention, and after the MLP. The last block computes the class token alone."""
    normed = block.norm1(x)
    h = x[:, :1] + block.ls1(_attend_class_token(block.attn, normed)) if last else x + block.ls1(block.attn(normed))
    return h, h + block.ls2(block.mlp(block.norm2(h)))


def _attend_class_token(attention: Any, x: Tensor) -> Tensor:
    qkv, heads = attention.qkv, attention.num_heads
    inner = heads * attention.head_dim
    if type(qkv) is nn.Linear:
        biases = (None, None) if qkv.bias is None else (qkv.bias[:inner], qkv.bias[inner:])
        query = functional.linear(x[:, :1], qkv.weight[:inner], biases[0])
        key, value = functional.linear(x, qkv.weight[inner:], biases[1]).chunk(2, dim=-1)
    else:
        query, key, value = qkv(x).chunk(3, dim=-1)
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query[:, :1], key, value))
    mixed = functional.scaled_dot_product_attention(attention.q_norm(query), attention.k_norm(key), value)
    projected: Tensor = attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2)))
    return projected


def _copy_sharing_weights(vit: nn.Module) -> Any:
    """peft edits the module tree that it is given; the backbone itself must stay as it is."""
    return copy.deepcopy(vit, {id(parameter): parameter for parameter in vit.parameters()})


def _peft_config(kind: str, rank: int) -> Any:
    if kind == "lora":
        return LoraConfig(r=rank, lora_alpha=rank, lora_dropout=0.1, target_modules=["qkv"])
    return BottleneckConfig(r=rank)


def _short_name(name: str) -> str:
    return name.replace(".default.", ".").replace(PREFIX, "")
