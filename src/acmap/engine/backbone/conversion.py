"""ViT, DINOv2 and CLIP weights from the transformers layout to timm's."""

import re

import torch
from torch import Tensor
from torch.nn import functional

_RENAMES = (
    (r"^(vit|dinov2)\.", ""),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm\.", "norm."),
    (r"^encoder\.layer\.", "blocks."),
    (r"\.attention\.output\.dense", ".attn.proj"),
    (r"\.attention\.attention\.", ".attn."),
    (r"\.layernorm_before", ".norm1"),
    (r"\.layernorm_after", ".norm2"),
    (r"\.intermediate\.dense", ".mlp.fc1"),
    (r"\.output\.dense", ".mlp.fc2"),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
    (r"^embeddings\.class_embedding", "cls_token"),  # CLIP's, from here on
    (r"^embeddings\.position_embedding\.weight", "pos_embed"),
    (r"^embeddings\.patch_embedding", "patch_embed.proj"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"^post_layernorm", "norm"),
    (r"^encoder\.layers\.", "blocks."),
    (r"\.layer_norm(\d)", r".norm\1"),
    (r"\.self_attn\.out_proj", ".attn.proj"),
    (r"\.self_attn\.q_proj", ".attn.query"),
    (r"\.self_attn\.k_proj", ".attn.key"),
    (r"\.self_attn\.v_proj", ".attn.value"),
)
_UNUSED = ("classifier.", "pooler.", "embeddings.mask_token", "embeddings.position_ids")


def from_transformers(state: dict[str, Tensor], grid: int) -> dict[str, Tensor]:
    """`grid` is the number of patches along the side of the input."""
    converted = {}
    for name, weight in state.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if not name.startswith(_UNUSED):
            converted[name] = weight
    for query in [name for name in converted if ".query." in name]:
        parts = [converted.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        converted[query.replace("query", "qkv")] = torch.cat(parts)
    width = converted["cls_token"].shape[-1]
    converted["cls_token"] = converted["cls_token"].view(1, 1, width)
    converted["pos_embed"] = _resample_positions(converted["pos_embed"].float().view(1, -1, width), grid)
    return converted


def _resample_positions(positions: Tensor, grid: int) -> Tensor:
    """As transformers does it, so that the features are its own, unless the grid shrinks below a third.

    There plain bicubic sampling misses most positions and costs DINOv2 many points, so it is antialiased as in timm.
    """
    side = round((positions.shape[1] - 1) ** 0.5)
    patches = positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    patches = functional.interpolate(patches, size=(grid, grid), mode="bicubic", antialias=3 * grid < side)
    return torch.cat([positions[:, :1], patches.flatten(2).mT], dim=1)
