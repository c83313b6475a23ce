"""Backbones as people have saved them."""

import argparse
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from timm.models.vision_transformer import VisionTransformer
from tiny import make_engine

from acmap import UserError, load_backbone
from acmap.engine.backbone import weights
from acmap.engine.settings import Encoding

pytestmark = pytest.mark.lowest
SHAPE = {"img_size": 32, "embed_dim": 192, "depth": 2, "num_heads": 3, "num_classes": 0}


def random_vit(**options):
    vit = VisionTransformer(**SHAPE, **options).eval().requires_grad_(False)
    for parameter in vit.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return vit


@pytest.fixture(scope="module")
def vit():
    return random_vit()


def assert_is(name, vit):
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(load_backbone(name, 32)(images), vit(images), atol=1e-5, rtol=0)


def under(prefix, vit):
    return {prefix + name: weight for name, weight in vit.state_dict().items()}


WRAPPERS = {
    "timm's training": lambda vit, other: {
        "state_dict": under("", vit),
        "state_dict_ema": under("", other),
        "args": argparse.Namespace(lr=1),
        "metric": np.float64(1),
    },
    "DataParallel": lambda vit, _: under("module.", vit),
    "DINO": lambda vit, other: {
        "student": under("module.backbone.", other),
        "teacher": under("backbone.", vit) | {"head.w": torch.ones(1)},
    },
    "MoCo": lambda vit, other: {
        "state_dict": under("module.momentum_encoder.", other) | under("module.base_encoder.", vit)
    },
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_state_under_a_wrapper_or_prefix(vit, wrapper):
    torch.save(WRAPPERS[wrapper](vit, random_vit()), "checkpoint.pth.tar")
    assert_is("checkpoint.pth.tar", vit)


def test_shards(vit):
    places = {name: f"model-0000{number % 2 + 1}-of-00002.safetensors" for number, name in enumerate(vit.state_dict())}
    for shard in set(places.values()):
        save_file({name: weight for name, weight in vit.state_dict().items() if places[name] == shard}, shard)
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert_is(str(Path.cwd()), vit)
    Path(shard).unlink()
    with pytest.raises(UserError, match="lacks its shard"):
        load_backbone(str(Path.cwd()), 32)


def test_googles_npz(vit):
    arrays = {
        "cls": vit.cls_token,
        "embedding/kernel": vit.patch_embed.proj.weight.permute(2, 3, 1, 0),
        "embedding/bias": vit.patch_embed.proj.bias,
        "Transformer/posembed_input/pos_embedding": vit.pos_embed,
    }
    norms = {"Transformer/encoder_norm": vit.norm}
    for number, block in enumerate(vit.blocks):
        place = f"Transformer/encoderblock_{number}"
        norms |= {f"{place}/LayerNorm_0": block.norm1, f"{place}/LayerNorm_2": block.norm2}
        layers = {
            f"MlpBlock_3/Dense_{n}": (fc.weight.T, fc.bias) for n, fc in enumerate([block.mlp.fc1, block.mlp.fc2])
        }
        kernels, biases = block.attn.qkv.weight.T.reshape(192, 3, 3, 64), block.attn.qkv.bias.view(3, 3, 64)
        attention = {name: (kernels[:, n], biases[n]) for n, name in enumerate(["query", "key", "value"])}
        attention["out"] = block.attn.proj.weight.T.reshape(3, 64, 192), block.attn.proj.bias
        layers |= {f"MultiHeadDotProductAttention_1/{name}": pair for name, pair in attention.items()}
        for name, (kernel, bias) in layers.items():
            arrays |= {f"{place}/{name}/kernel": kernel, f"{place}/{name}/bias": bias}
    for name, norm in norms.items():
        arrays |= {f"{name}/scale": norm.weight, f"{name}/bias": norm.bias}
    np.savez("ViT.npz", **{name: array.numpy() for name, array in arrays.items()})
    assert_is("ViT.npz", vit)


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.pth", lambda path: torch.save({"x": RunsCode()}, path), "asks to run posix.mkdir"),
        ("a.pth", lambda path: torch.save({"conv1.weight": torch.ones(1)}, path), "not a ViT.*conv1.weight"),
        (
            "a.pth",
            lambda path: torch.save({"a": under("", random_vit()), "b": under("", random_vit())}, path),
            "several",
        ),
        ("a.pth", lambda path: Path(path).write_text("<!DOCTYPE html>"), "web page"),
        ("a.safetensors", lambda path: Path(path).write_text("version https://git-lfs.github.com"), "Git LFS"),
        ("a.safetensors", lambda path: Path(path).write_bytes(b"\x10\0\0"), "incomplete"),
        ("a.npz", lambda path: np.savez(path, images=np.ones(1)), "not of Google's ViT"),
    ],
)
def test_a_refusal_gives_the_true_cause(name, write, cause):
    write(name)
    with pytest.raises(UserError, match=cause):
        load_backbone(name, 32)
    assert not Path("ran").exists()


@pytest.mark.parametrize("options", [{"fc_norm": True}, {"global_pool": "avg"}])
def test_timms_pooling_and_last_norm(options):
    vit, arguments = random_vit(**options), {"depth": 2, "fc_norm": options.get("fc_norm")}
    save_file(vit.state_dict(), "model.safetensors")
    config = {"architecture": "vit_tiny_patch16_224", "model_args": arguments, "global_pool": vit.global_pool}
    Path("config.json").write_text(json.dumps(config))
    engine = make_engine(load_backbone(str(Path.cwd()), 32), Encoding(image_size=32, normalize=False))
    pixels = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    torch.testing.assert_close(engine.encode(pixels, [None])[:, 0], vit(pixels / 255), atol=1e-5, rtol=0)


def test_a_hub_cache_without_the_pixels_statistics_is_not_whole(monkeypatch, tmp_path):
    transformers.Dinov2Model(transformers.Dinov2Config(hidden_size=12, num_hidden_layers=1)).save_pretrained(tmp_path)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda _, name: name if Path(name).exists() else None)
    assert weights.weights_at_hand("someone/dinov2") is None
    Path("preprocessor_config.json").write_text('{"image_mean": [0.4], "image_std": [0.2]}')
    assert weights.weights_at_hand("someone/dinov2").config["image_std"] == [0.2]


def test_a_tag_is_fetched_from_the_repository_that_timm_names(monkeypatch):
    name, asked = next(tag for tag in timm.list_pretrained() if "clip_quickgelu" in tag), []

    def offline(repository, _):
        asked.append(repository)
        raise OSError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError):
        weights.find_weights(name)
    assert asked == [timm.models.get_pretrained_cfg(name).hf_hub_id] != [f"timm/{name}"]


def in_chunks(vit):
    return {re.sub(r"blocks\.(\d)", r"blocks.\1.\1", name): weight for name, weight in under("backbone.", vit).items()}


def with_registers(vit):
    """DINOv2 gives the class token a position, and the registers none."""
    state = dict(vit.state_dict())
    state["register_tokens"], state["cls_token"] = state.pop("reg_token"), state["cls_token"] - 1
    return state | {"pos_embed": torch.cat([torch.ones(1, 1, 192), state["pos_embed"]], 1)}


SELF_SUPERVISED = {
    "DINOv2": ({"init_values": 1}, lambda vit: {"teacher": in_chunks(vit) | {"backbone.mask_token": torch.ones(1)}}),
    "DINOv2 with registers": ({"init_values": 1, "reg_tokens": 4, "no_embed_class": True}, with_registers),
    "MAE": (
        {},
        lambda vit: {"model": under("", vit) | under("decoder_blocks.", vit.blocks) | {"mask_token": torch.ones(1)}},
    ),
    "iBOT": ({}, lambda vit: {"state_dict": under("", vit) | {"masked_embed": torch.ones(1)}}),
    "MSN": (
        {},
        lambda vit: {
            "encoder": under("", random_vit()),
            "target_encoder": under("module.", vit) | {"module.fc.w": torch.ones(1)},
        },
    ),
    "DeiT III": (
        {"init_values": 1},
        lambda vit: {re.sub(r"ls(.)\.gamma", r"gamma_\1", n): w for n, w in under("", vit).items()},
    ),
    "compiled blocks": ({}, lambda vit: {n.replace(".attn", "._orig_mod.attn"): w for n, w in under("", vit).items()}),
}


@pytest.mark.parametrize("kind", SELF_SUPERVISED)
def test_checkpoints_as_training_code_saves_them(kind):
    options, saved = SELF_SUPERVISED[kind]
    torch.save(saved(vit := random_vit(**options)), "checkpoint.pth")
    assert_is(Path("checkpoint.pth"), vit)


def test_heads_that_no_file_states_are_asked_for_or_recorded():
    vit = VisionTransformer(**SHAPE | {"embed_dim": 384, "num_heads": 12}).eval()
    torch.save({"state_dict": under("module.base_encoder.", vit)}, "moco.pth")
    torch.save(vit.state_dict(), "bare.pth")
    with pytest.raises(UserError, match="num_heads"):
        load_backbone("moco.pth", 32)
    assert "6 attention heads" in make_engine(load_backbone("bare.pth", 32)).notes[0]
    Path("config.json").write_text('{"num_heads": 12}')
    assert_is("moco.pth", vit)
    assert "heads" not in " ".join(make_engine(load_backbone("bare.pth", 32)).notes)
