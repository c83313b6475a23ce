import json

import pytest
import timm
import torch
import transformers
from commands import run
from safetensors.torch import save_file
from tiny import make_vit

from acmap import UserError, load_backbone
from acmap.engine.backbone import weights

SMALL = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 16, "patch_size": 4}


def assert_same_features(name, reference, size, **options):
    images = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = reference.eval()(images, **options).last_hidden_state[:, 0]
        torch.testing.assert_close(load_backbone(name, size)(images), expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [8, 16, 24])
@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_converted_backbones_give_transformers_features(tmp_path, kind, size):
    torch.manual_seed(0)
    if kind == "vit":
        model = transformers.ViTModel(transformers.ViTConfig(**SMALL, intermediate_size=50, layer_norm_eps=1e-2))
    else:
        model = transformers.Dinov2Model(transformers.Dinov2Config(**SMALL))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(tmp_path / "model")
    assert_same_features(
        str(tmp_path / "model"), model, size, **({"interpolate_pos_encoding": True} if kind == "vit" else {})
    )


@pytest.mark.download
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/vit-base-patch16-224"])
def test_pretrained_backbones_give_transformers_features(name):
    try:
        folder = weights.find_weights(name).path.parent
    except UserError as error:
        pytest.skip(str(error))
    assert_same_features(name, transformers.AutoModel.from_pretrained(folder), 224)


def test_a_much_smaller_grid_of_positions_is_antialiased_as_in_timm(tmp_path):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**{**SMALL, "image_size": 40}))
    model.save_pretrained(tmp_path)
    expected = timm.layers.resample_abs_pos_embed(model.embeddings.position_embeddings, [3, 3])
    torch.testing.assert_close(load_backbone(str(tmp_path), 12).pos_embed, expected)


def test_a_timm_folder_loads_at_another_size_and_is_the_same_as_by_name(tmp_path, monkeypatch):
    vit = timm.create_model("vit_tiny_patch16_224", num_classes=5)
    save_file(vit.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "vit_tiny_patch16_224", "pretrained_cfg": {"tag": "augreg_in21k"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    images = torch.rand(1, 3, 224, 224)
    torch.testing.assert_close(load_backbone(str(tmp_path))(images), vit.eval().forward_features(images)[:, 0])
    assert load_backbone(str(tmp_path), 32)(images[..., :32, :32]).shape == (1, 192)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda _, name: str(tmp_path / name))
    by_folder, by_name = (weights.find_weights(name) for name in (str(tmp_path), "vit_tiny_patch16_224.augreg_in21k"))
    assert (by_folder.fingerprint, by_folder.timm_name) == (by_name.fingerprint, by_name.name)


def test_a_torch_file_loads(tmp_path):
    torch.save(make_vit().state_dict(), tmp_path / "vit.pth")
    (tmp_path / "config.json").write_text('{"num_heads": 3}')
    images = torch.rand(1, 3, 16, 16)
    torch.testing.assert_close(load_backbone(str(tmp_path / "vit.pth"), 16)(images), make_vit().eval()(images))


def test_an_untagged_name_is_resolved_aloud_and_absent_weights_are_an_error(shapes, monkeypatch):
    def offline(*_):
        raise ConnectionError("offline")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    ended = run(shapes, "vit_base_patch16_224")
    assert ended.code == 2
    assert "timm's default, vit_base_patch16_224.augreg2_in21k_ft_in1k" in ended.err
    assert "Cannot get the weights" in ended.err


def test_weights_with_a_missing_tensor_are_refused(tmp_path):
    state = make_vit().state_dict()
    del state["blocks.1.mlp.fc2.weight"]
    save_file(state, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"num_heads": 3}')
    with pytest.raises(UserError, match="Cannot load"):
        load_backbone(str(tmp_path), 16)


def test_a_size_that_does_not_fit_the_patches(shapes, backbone):
    ended = run(shapes, backbone, image_size=18)
    assert (ended.code, "Try 16 or 20" in ended.err) == (2, True)
