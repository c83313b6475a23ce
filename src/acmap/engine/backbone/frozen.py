"""Frozen linear layers whose weights are cast, and on a CPU packed for oneDNN, once.

The packed product is a private operator of torch. Where it is missing or no faster, plain `linear` serves.
"""

import time
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from acmap.engine.adapters.attach import copy_sharing_weights
from acmap.engine.devices import processor_name
from acmap.support.files import Memo

_NARROWEST_PACKED = 128  # Below this, a call costs more than its product.
_CLEARLY_FASTER = 1.05


class Packed:
    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self._source, self._dtype = weight, dtype
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), None)

    def __call__(self, x: Tensor, bias: Tensor | None, *, gelu: bool = False) -> Tensor:
        after: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), self._weight, bias, *after)
        return product

    @cached_property
    def transposed(self) -> "Packed":
        return Packed(self._source.T, self._dtype)


class _PackedProduct(torch.autograd.Function):
    """A frozen layer passes back only the gradient of its input, which is one more packed product."""

    @staticmethod
    def forward(context: Any, x: Tensor, packed: Packed, bias: Tensor | None) -> Tensor:
        context.packed = packed
        return packed(x, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _PackedProduct.apply(gradient, context.packed.transposed, None), None, None


class FrozenLinear(nn.Linear):
    """A subclass, so that peft's LoRA takes it."""

    halves: tuple["FrozenLinear", "FrozenLinear"] | None = None  # of a qkv layer: queries; keys and values

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, *, pack: bool) -> None:
        super().__init__(weight.shape[1], weight.shape[0], bias=False, device="meta")
        self.weight, self._dtype = nn.Parameter(weight, requires_grad=False), dtype
        self._bias = None if bias is None else bias.detach().to(dtype)
        self._ready = Packed(weight.detach(), dtype) if pack else weight.detach().to(dtype)

    def __deepcopy__(self, memo: object) -> "FrozenLinear":
        return self

    def forward(self, input: Tensor) -> Tensor:
        x = input.to(self._dtype)
        if isinstance(self._ready, Tensor):
            return functional.linear(x, self._ready, self._bias)
        product: Tensor = _PackedProduct.apply(x, self._ready, self._bias)
        return product

    def then_gelu(self, x: Tensor) -> Tensor:
        if isinstance(self._ready, Tensor) or x.requires_grad:
            return functional.gelu(self(x))
        return self._ready(x.to(self._dtype), self._bias, gelu=True)


def freeze(vit: Any, dtype: torch.dtype, *, pack: bool) -> Any:
    """A copy of the ViT whose blocks have `FrozenLinear` layers."""
    frozen, qkv = copy_sharing_weights(vit), vit.blocks[-1].attn.qkv
    for parent in list(frozen.blocks.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, FrozenLinear(layer.weight, layer.bias, dtype, pack=pack))
    halves = slice(None, qkv.out_features // 3), slice(qkv.out_features // 3, None)
    frozen.blocks[-1].attn.qkv.halves = tuple(
        FrozenLinear(qkv.weight[rows], None if qkv.bias is None else qkv.bias[rows], dtype, pack=pack)
        for rows in halves
    )
    return frozen


@cache
def packing_pays(width: int, dtype: torch.dtype) -> bool:
    """Measured once for each kind of CPU, and remembered: the products round differently, and runs resume exactly."""
    if width < _NARROWEST_PACKED:
        return False
    memo = Memo("packing", processor_name(), torch.__version__, str(width), str(dtype))
    if "pays" not in (known := memo.read()):
        known = {"pays": _packed_speed_up(width, dtype) > _CLEARLY_FASTER}
        memo.write(known)
    return bool(known["pays"])


def _packed_speed_up(width: int, dtype: torch.dtype) -> float:
    """Over a small batch and a large one, through more weights than the processor's nearest caches hold."""
    weights = [torch.full((4 * width, width), 0.01) for _ in range(6)]
    try:
        plain, packed = ([FrozenLinear(w, None, dtype, pack=pack) for w in weights] for pack in (False, True))
        packed[0].then_gelu(weights[0])
    except (AttributeError, RuntimeError):
        return 0

    def seconds(layers: list[FrozenLinear], x: Tensor) -> float:
        started = time.perf_counter()
        for layer in layers:
            layer.then_gelu(x)
        return time.perf_counter() - started

    speed_up = 1.0
    for x in (torch.ones(32, width), torch.ones(400, width)):
        rounds = [(seconds(plain, x), seconds(packed, x)) for _ in range(5)]
        speed_up *= min(first for first, _ in rounds) / min(second for _, second in rounds)
    return float(speed_up**0.5)
