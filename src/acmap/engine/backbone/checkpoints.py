"""Reading a ViT's state out of a checkpoint, however it was saved. No code in a file is ever run."""

import argparse
import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from acmap.datasets.archives import is_web_page
from acmap.engine.backbone.weights import shards
from acmap.support.errors import UserError, describe
from acmap.support.terminal import log

_FIRST_LAYERS = (
    "patch_embed.proj.weight",
    "embeddings.patch_embeddings.projection.weight",
    "embeddings.patch_embedding.weight",
)
# Where a checkpoint holds several ViTs, the one that is meant for use, and the ones that are not.
_PREFERRED, _AUXILIARY = ("teacher", "target_encoder", "base_encoder", "encoder_q"), ("ema", "momentum", "optimizer")
_UNUSED = ("head.", "fc.", "decoder_", "masked_embed")  # a classifier, and what only pretraining needs
_RENAMES = {
    r"_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.": "",  # torch's wrappers
    r"^blocks\.\d+\.(\d+)\.": r"blocks.\1.",  # DINOv2 trains its blocks in chunks
    r"\.gamma_(\d)$": r".ls\1.gamma",  # DeiT III
}.items()
_OTHER_MODELS = 'For another of timm\'s models, put a config.json such as {"architecture": "resnet18"} beside it.'
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
# Plain records that training scripts save beside the weights.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    *((_NUMPY_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *(np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType, np.dtypes.Int64DType),
]


def read_state(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The ViT's weights without any wrapper or prefix, and what the file shows of its config."""
    if path.suffix == ".npz":
        with _explaining(path):
            return _from_google(path)
    weights = read_tensors_of(path)
    prefix = _prefix(list(weights))
    state = {_in_timms_words(name.removeprefix(prefix)): w for name, w in weights.items() if name.startswith(prefix)}
    return {name: w for name, w in state.items() if not name.startswith(_UNUSED)}, {"is_moco": "base_encoder" in prefix}


def read_tensors_of(path: Path) -> dict[str, Tensor]:
    with _explaining(path):
        return {name: weight for shard in shards(path) for name, weight in _tensors(_load(shard))}


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Any file can arrive here, and each reader fails its own way.
        raise UserError(_why_unreadable(path, error)) from None


def _in_timms_words(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _load(path: Path) -> Any:
    if path.suffix == ".safetensors":
        return load_file(path)
    with torch.serialization.safe_globals(_HARMLESS):
        return torch.load(path, map_location="cpu", weights_only=True)


def _tensors(content: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in content.items() if isinstance(content, Mapping) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{name}", value
        else:
            yield from _tensors(value, f"{prefix}{name}.")


def _prefix(names: list[str]) -> str:
    found = [name.removesuffix(end) for name in names for end in _FIRST_LAYERS if name.endswith(end)]
    if not found:
        held = f"Its tensors are named like {names[0]}." if names else "It holds no tensors."
        raise UserError(f"it is not a ViT in timm's, transformers' or Google's layout. {held} {_OTHER_MODELS}")
    main = [prefix for prefix in found if not any(word in prefix for word in _AUXILIARY)] or found
    chosen = [prefix for prefix in main if any(word in prefix for word in _PREFERRED)] or main
    chosen = [prefix for prefix in chosen if prefix == "state_dict."] or chosen
    if len(chosen) > 1:
        raise UserError(f"it holds several ViTs ({', '.join(chosen)}). Save the state of the one that you want.")
    if len(found) > 1:
        log.info("The checkpoint holds %d ViTs. Taking %s", len(found), chosen[0] or "the outer one.")
    return chosen[0]


def _why_unreadable(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            return "it is a Git LFS pointer, not the weights. Run `git lfs pull`."
    if is_web_page(path):
        return "it is a web page, not the weights. Download the file itself."
    if isinstance(error, pickle.UnpicklingError) and (asked := re.search(r"GLOBAL (\S+)", str(error))):
        return (
            f"it is a pickle that asks to run {asked[1]}, and acmap runs no code from a file. If you trust it, "
            "load it yourself and save the ViT's state_dict() alone."
        )
    if "TorchScript" in str(error):
        return "it is a TorchScript program. Load it with torch.jit.load, and save the ViT's state_dict()."
    cause = "" if isinstance(error, pickle.UnpicklingError) else f" ({describe(error)})"
    return f"it is incomplete, damaged, or no checkpoint of torch, safetensors or Google's ViT{cause}."


def _from_google(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with np.load(path) as arrays:
        names = list(arrays)

        def shape(ending: str) -> tuple[int, ...]:
            if (name := next((name for name in names if name.endswith(ending)), None)) is None:
                raise UserError(f"it is an .npz, but not of Google's ViT, since it has no {ending}.")
            return tuple(arrays[name].shape)

        patch, _, _, width = shape("embedding/kernel")
        heads, positions = shape("query/kernel")[1], shape("posembed_input/pos_embedding")[1]
        vit = VisionTransformer(
            img_size=patch * round((positions - 1) ** 0.5),
            patch_size=patch,
            embed_dim=width,
            depth=sum(name.endswith("query/kernel") for name in names),
            num_heads=heads,
            mlp_ratio=(shape("Dense_0/kernel")[1] + 0.5) / width,
            num_classes=0,
        )
    vit.load_pretrained(str(path))
    return vit.state_dict(), {"num_heads": heads}
