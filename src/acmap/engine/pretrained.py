"""A method's own copy of the timm model. It shares the pretrained matrices, and their fast form, until they change."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

_origins = WeakIdKeyDictionary()


@dataclass(frozen=True)
class Pretrained:
    """One of the backbone's weights, which copies remember by name in place of storing it."""

    name: str
    weight: Tensor
    fast_layer: Any = None  # the engine's, if this is a linear layer's matrix

    def copy(self, *, trains: bool = False) -> nn.Parameter:
        """A frozen matrix is copied when it is first written to."""
        is_lazy = self.fast_layer is not None and self.weight.is_cpu and not trains
        parameter = nn.Parameter(torch._lazy_clone(self.weight) if is_lazy else self.weight.clone(), trains)
        _origins[parameter] = self, _address(parameter) if is_lazy else None
        return parameter


def _address(tensor: Tensor) -> int:
    return int(torch._C._data_address(tensor))  # type: ignore[attr-defined]  # data_ptr() would make the copy.


def _is_shared(weight: Tensor) -> bool:
    _, address = _origins.get(weight, (None, None))
    return bool(torch._C._is_cow_tensor(weight)) and _address(weight) == address  # type: ignore[attr-defined]


def pretrained_origin(weight: Tensor) -> Pretrained | None:
    """If it is a copy of a pretrained weight, and still equal to it."""
    origin: Pretrained | None = _origins.get(weight, (None, None))[0]
    if origin is None or (weight.device, weight.dtype) != (origin.weight.device, origin.weight.dtype):
        return None
    return origin if _is_shared(weight) or torch.equal(weight, origin.weight) else None


def own_state(module: nn.Module) -> dict[str, Tensor]:
    """Its `state_dict`, less the weights that are still the pretrained ones."""
    state = module.state_dict(keep_vars=True)
    return {name: each.detach() for name, each in state.items() if not pretrained_origin(each)}


def unshare_trainable(module: nn.Module) -> None:
    """Fused optimisers write from several threads at once, which is too late to make the copy."""
    for parameter in module.parameters():
        if parameter.requires_grad and _is_shared(parameter):
            parameter.data = parameter.data.clone()


def copies_of_pretrained(module: nn.Module) -> dict[int, nn.Parameter]:
    """A memo for `copy.deepcopy`, by which the copy shares what the module shares."""
    origins = ((each, pretrained_origin(each)) for each in module.parameters())
    return {id(each): origin.copy(trains=each.requires_grad) for each, origin in origins if origin}


class Linear(nn.Linear):
    """While it is frozen and unchanged, it takes the engine's product."""

    def forward(self, input: Tensor) -> Tensor:
        origin = pretrained_origin(self.weight) if _is_shared(self.weight) else None
        bias_is_fixed = self.bias is None or (not self.bias.requires_grad and pretrained_origin(self.bias))
        if origin is None or self.weight.requires_grad or not bias_is_fixed:
            return super().forward(input)
        product: Tensor = origin.fast_layer(input)
        return product if torch.is_autocast_enabled("cpu") else product.to(input.dtype)


def pretrained_weights(model: nn.Module, fast_model: nn.Module) -> dict[str, Pretrained]:
    layers = {f"{name}.weight": layer for name, layer in fast_model.named_modules() if hasattr(layer, "then_gelu")}
    return {name: Pretrained(name, weight.detach(), layers.get(name)) for name, weight in model.named_parameters()}


def private_copy(model: nn.Module, weights: dict[str, Pretrained]) -> nn.Module:
    private = copy.deepcopy(model, {id(each): weights[name].copy() for name, each in model.named_parameters()})
    for name, layer in private.named_modules():
        if type(layer) is nn.Linear and weights[f"{name}.weight"].fast_layer:
            layer.__class__ = Linear
    return private
