"""Building a frozen timm ViT from weights, at any image size that fits its patches."""

import json
import logging
from collections.abc import Iterator
from os import PathLike
from typing import Any

import timm
import torch
from timm.models.vision_transformer import Attention, Block, VisionTransformer, checkpoint_filter_fn
from torch import Tensor

import acmap.engine.adapters.bottleneck  # noqa: F401 (so that PeftModel.from_pretrained knows our adapter)
from acmap.engine.backbone.checkpoints import read_state, read_tensors_of
from acmap.engine.backbone.conversion import from_transformers
from acmap.engine.backbone.weights import Weights, find_weights
from acmap.support.arguments import checked_arguments
from acmap.support.errors import UserError, describe
from acmap.support.terminal import say_once

# transformers leaves its defaults out of CLIP's config.
_CLIP: dict[str, Any] = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
}
_CLIP |= {"patch_size": 32, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_USUAL_HEADS = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16}


@checked_arguments
def load_backbone(name: str | PathLike[str], image_size: int = 224) -> VisionTransformer:
    """The frozen timm ViT that acmap uses for this name or path. Calling it gives the features."""
    return build_backbone(find_weights(str(name)), image_size)


def build_backbone(weights: Weights, image_size: int) -> VisionTransformer:
    try:
        vit = _plain_vit(weights, image_size) if _means_plain_vit(weights.config) else _any_model(weights, image_size)
    except UserError as error:
        raise UserError(f"Cannot load the backbone {weights.name}: {error}") from None
    except KeyError as error:
        raise UserError(f"Cannot load {weights.name} as a plain ViT: it has no {error}.") from None
    except Exception as error:  # torch and timm each fail their own way on a state that is not quite a ViT's.
        raise UserError(f"Cannot load {weights.name} as a backbone ({describe(error)}).") from None
    for assumption in vit.assumptions:
        say_once(logging.WARNING, assumption)
    frozen: VisionTransformer = vit.eval().requires_grad_(False)
    return frozen


def is_plain_vit(model: Any) -> bool:
    """One whose blocks the engine can run itself, and whose feature is the class token or the mean of the patches."""
    if type(model) is not VisionTransformer or model.global_pool not in ("token", "avg"):
        return False
    attentions = [block.attn if type(block) is Block else None for block in model.blocks]
    return all(type(each) is Attention and getattr(each, "gate", None) is None for each in attentions)


def _architecture(config: dict[str, Any]) -> str | None:
    return config.get("timm_name") or config.get("architecture")


def _means_plain_vit(config: dict[str, Any]) -> bool:
    if (name := _architecture(config)) is None:
        return True
    if not timm.models.is_model_in_modules(name, ["vision_transformer", "deit"]):
        return False
    with torch.device("meta"):
        return is_plain_vit(_timm_model(config))


def _timm_model(config: dict[str, Any], **options: Any) -> Any:
    pooling = {"global_pool": config["global_pool"]} if config.get("global_pool") else {}
    name, options = str(_architecture(config)), config.get("model_args", {}) | pooling | options
    model: Any = timm.create_model(name, **options | {"num_classes": 0})
    model.pretrained_cfg, model.assumptions = model.pretrained_cfg | config.get("pretrained_cfg", {}), []
    return model


def _any_model(weights: Weights, image_size: int) -> Any:
    """As timm itself loads it."""
    usual = timm.models.get_pretrained_cfg(str(_architecture(weights.config)))
    size = {"img_size": image_size} if usual and usual.fixed_input_size else {}
    # Told of classes, timm drops the file's classifier.
    given = {"state_dict": read_tensors_of(weights.path), "custom_load": False, "num_classes": 1}
    model = _timm_model(weights.config, pretrained=True, pretrained_cfg_overlay=given, **size).eval()
    model.pretrained_cfg = model.default_cfg = {key: model.pretrained_cfg[key] for key in ("mean", "std")}
    with torch.no_grad():
        model.head_hidden_size = model(torch.zeros(1, 3, image_size, image_size)).shape[1]
    return model


def _plain_vit(weights: Weights, image_size: int) -> Any:
    state, shown = read_state(weights.path)
    config = weights.config | shown
    if config.get("model_type", "").startswith("clip"):
        config = _CLIP | config | config.get("vision_config", {})
    _check_size(state, image_size)
    if "register_tokens" in state:
        state.setdefault("mask_token", torch.empty(0))  # By this timm knows DINOv2's layout.
    with torch.device("meta"):
        vit = (
            _timm_model(config, img_size=image_size) if _architecture(config) else _bare_vit(config, state, image_size)
        )
    if "model_type" in config:
        state = from_transformers(state, vit.patch_embed.grid_size[0])
    else:
        state = checkpoint_filter_fn(state, vit)
    _check_names(vit, state)
    vit.load_state_dict({name: weight.float().clone() for name, weight in state.items()}, assign=True)
    return vit


def _check_names(vit: VisionTransformer, state: dict[str, Tensor]) -> None:
    expected = vit.state_dict()
    if "fc_norm.weight" in state.keys() - expected.keys():
        raise UserError(
            'it norms after pooling. If that is a mean, put {"global_pool": "avg"} in a config.json beside it.'
        )
    if missing := sorted(expected.keys() - state.keys()):
        raise UserError(f"it lacks {len(missing)} of a ViT's tensors, such as {missing[0]}.")
    if extra := sorted(state.keys() - expected.keys()):
        raise UserError(f"it has {len(extra)} tensor(s) that a plain ViT does not, such as {extra[0]}.")
    if odd := [name for name, weight in state.items() if weight.shape != expected[name].shape]:
        raise UserError(
            f"its {odd[0]} is {list(state[odd[0]].shape)}, but its config gives {list(expected[odd[0]].shape)}."
        )


def _check_size(state: dict[str, Tensor], image_size: int) -> None:
    ends = ("patch_embed.proj.weight", "patch_embeddings.projection.weight", "patch_embedding.weight")
    patch = next(weight.shape[-1] for name, weight in state.items() if name.endswith(ends))
    if image_size % patch:
        below = max(patch, image_size // patch * patch)
        raise UserError(f"image_size={image_size} does not fit its {patch} px patches. Try {below} or {below + patch}.")


def _bare_vit(config: dict[str, Any], state: dict[str, Tensor], image_size: int) -> Any:
    shape = _transformers_shape(config) if "model_type" in config else _inferred_shape(config, state)
    vit: Any = VisionTransformer(image_size, num_classes=0, global_pool=config.get("global_pool") or "token", **shape)
    if not is_plain_vit(vit):
        raise UserError("its feature is neither the class token nor the mean of the patches. Name its architecture.")
    vit.pretrained_cfg = {"mean": config.get("image_mean", 0.5), "std": config.get("image_std", 0.5)}
    vit.assumptions = list(_assumptions(config, shape["num_heads"]))
    return vit


def _assumptions(config: dict[str, Any], heads: int) -> Iterator[str]:
    """What no file states. The user is warned, and each result records it."""
    if not {"num_heads", "num_attention_heads"} & config.keys():
        stated = json.dumps({"num_heads": heads})
        yield f"The backbone is taken to have {heads} attention heads. State it in a config.json beside it: {stated}."
    if "image_mean" not in config:
        yield "The backbone states no pixel statistics, so `normalize` means mean 0.5 and deviation 0.5."


def _transformers_shape(config: dict[str, Any]) -> dict[str, Any]:
    dinov2 = config["model_type"] == "dinov2"
    clip, activation = config["model_type"].startswith("clip"), config.get("hidden_act", "gelu")
    known = dinov2 or clip or config["model_type"] == "vit"
    if not known or config.get("use_swiglu_ffn") or activation not in ("gelu", "quick_gelu"):
        raise UserError("of the transformers layouts, only ViT, DINOv2 and CLIP with a GELU MLP are supported.")
    return {
        "patch_size": config["patch_size"],
        "embed_dim": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": config["mlp_ratio"] if dinov2 else (config["intermediate_size"] + 0.5) / config["hidden_size"],
        "qkv_bias": config.get("qkv_bias", True),
        "init_values": 1.0 if dinov2 else None,
        "pre_norm": clip,
        "act_layer": None if activation == "gelu" else activation,
        "norm_layer": lambda width, **options: torch.nn.LayerNorm(width, config["layer_norm_eps"], **options),
    }


def _inferred_shape(config: dict[str, Any], state: dict[str, Tensor]) -> dict[str, Any]:
    """A bare timm state shows everything but the number of heads."""
    if "patch_embed.proj.weight" not in state:
        raise UserError("weights in the transformers layout need their config.json beside them.")
    width, _, patch, _ = state["patch_embed.proj.weight"].shape
    heads = config.get("num_heads") or _USUAL_HEADS.get(width)
    if not heads:
        raise UserError('its number of heads is unknown. Put a config.json such as {"num_heads": 3} beside it.')
    if config.get("is_moco") and width == 384 and not config.keys() & {"num_heads", "is_in_use"}:
        raise UserError('MoCo v3 gives ViT-S 12 heads, and others 6. Put {"num_heads": 12} in a config.json beside it.')
    registers = state.get("register_tokens", state.get("reg_token", torch.empty(1, 0))).shape[1]
    positions = state["pos_embed"].shape[1]
    return {
        "patch_size": patch,
        "embed_dim": width,
        "depth": sum(name.endswith("attn.qkv.weight") for name in state),
        "num_heads": heads,
        "mlp_ratio": (len(state["blocks.0.mlp.fc1.weight"]) + 0.5) / width,
        "qkv_bias": "blocks.0.attn.qkv.bias" in state,
        "init_values": 1.0 if "blocks.0.ls1.gamma" in state else None,
        "no_embed_class": round(positions**0.5) ** 2 == positions or "register_tokens" in state,
        "reg_tokens": registers,
    }
