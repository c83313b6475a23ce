"""A method's own copy of the backbone is an ordinary timm model."""

import copy
import json
import runpy
from pathlib import Path

import peft
import pytest
import timm
import torch
import transformers
from commands import ROOT, acmap, refusal, run, write_suite
from safetensors.torch import save_file
from tiny import make_engine, make_method, make_vit, tasks_of, trained

from acmap import Model, Task, UserError, load_backbone
from acmap.engine import devices
from acmap.engine.backbone.frozen import FrozenLinear
from acmap.engine.backbone.weights import find_weights
from acmap.engine.settings import Encoding
from acmap.methods.base import packed_state, restore, teach

PIXELS = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def bench():
    return make_method("simplecil").bench


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def with_tuner(config):
    def change(model):
        peft.inject_adapter_in_model(config, model)
        for parameter in (each for each in model.parameters() if each.requires_grad):
            parameter.data += torch.randn_like(parameter) / 10

    return change


CHANGES = {
    "a hook": lambda model: model.blocks[1].attn.register_forward_hook(lambda _, __, output: output.flip(-1)),
    "a patched forward": lambda model: setattr(model.blocks[2], "forward", lambda x, **_: x.flip(-1)),
    "a replaced module": lambda model: setattr(model.blocks[0], "mlp", torch.nn.Linear(24, 24)),
    "a weight written in place": lambda model: model.blocks[0].attn.qkv.weight.data.mul_(2),
    "a bias written in place": lambda model: model.blocks[0].mlp.fc1.bias.data.add_(1),
    "swapped weights": lambda model: setattr(
        model.blocks[0].mlp.fc1.weight, "data", model.blocks[1].mlp.fc1.weight.data
    ),
    "LoRA": with_tuner(peft.LoraConfig(r=2, target_modules=["qkv", "fc1"], use_dora=True)),
    "LoHa": with_tuner(peft.LoHaConfig(r=2, target_modules=["fc2"])),
    "LayerNorm tuning": with_tuner(peft.LNTuningConfig(target_modules=["norm1"])),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_has_the_effect_that_it_has_on_stock_timm_and_no_other(bench, change):
    private, stock, frozen = bench.private_backbone(), make_vit().requires_grad_(False), bench.vit(PIXELS)
    for model in (private.model, stock):
        torch.manual_seed(0)
        CHANGES[change](model)
    close(private(PIXELS), stock(PIXELS))
    assert not torch.allclose(private(PIXELS), frozen, atol=1e-3)
    assert torch.equal(bench.vit(PIXELS), frozen)
    close(bench.private_backbone()(PIXELS), frozen)


def test_it_takes_the_options_that_the_frozen_backbone_takes(bench):
    tokens, prefixes = torch.randn(3, 2, 24), {1: (torch.randn(3, 4, 24), torch.randn(3, 4, 24))}
    private = bench.private_backbone()
    with_tokens = [{"tokens": tokens, "read": "prompts"}, {"tokens": tokens, "patch_means": (1, 0)}]
    for options in (*with_tokens, {"prefixes": prefixes}, {"blocks": 2, "read": "tokens"}, {}):
        close(private(PIXELS, **options), bench.vit(PIXELS, **options))


def test_its_passes_are_counted_however_it_is_called(bench):
    private = bench.private_backbone()
    model = private.model
    calls = [private, model, model.forward_features, lambda x: model.norm(model.blocks(model.patch_embed(x)))]
    for trains in (False, True):
        model.blocks[1].requires_grad_(trains)
        for call in calls:
            before = bench.bill.passes
            with bench.billing(0):
                call(PIXELS)
            assert bench.bill.passes - before == 3 * (1 + trains) and not bench.bill.has_uncounted_passes


def test_frozen_layers_take_the_engines_product_in_its_precision(monkeypatch):
    monkeypatch.setattr(devices, "has_bf16", lambda _: True)
    bench = make_method(
        "simplecil", make_engine(encoding=Encoding(image_size=16, normalize=False, precision="fast"))
    ).bench
    private, kinds, forward = bench.private_backbone(), [], FrozenLinear.forward
    monkeypatch.setattr(FrozenLinear, "forward", lambda *given: kinds.append((y := forward(*given)).dtype) or y)
    private.model.blocks[0].mlp.fc1.requires_grad_(True)
    for call in (private, private.model, copy.deepcopy(private)):
        kinds.clear()
        assert call(PIXELS).dtype == torch.float32 and kinds == [torch.bfloat16] * 11


def test_a_checkpoint_of_inflora_holds_no_unchanged_weight(shapes):
    method, pretrained = trained("inflora", tasks_of(shapes)[:2], lr=0.01), make_vit().state_dict().values()
    stored = packed_state(method)[1].values()
    assert not any(torch.equal(each, weight) for each in stored for weight in pretrained)
    bases = sum(basis.numel() for basis in method.bases)
    assert sum(each.numel() for each in stored) == 3 * 2 * 4 * (24 + 72) + 4 * 25 + bases


def test_a_restored_backbone_has_the_changed_weights_and_the_pretrained_ones():
    method, other = make_method("finetune"), make_method("finetune")
    method.learner.backbone.model.blocks[0].mlp.fc1.weight.data += 1
    other.learner.backbone.model.blocks[1].mlp.fc1.weight.data += 1
    assert sum(each.numel() for each in packed_state(method)[1].values()) == 96 * 24
    restore(other, method.state())
    torch.testing.assert_close(other.learner.state_dict(), method.learner.state_dict(), atol=0, rtol=0)


def test_the_example_gives_the_features_of_stock_timm_and_counts_its_passes(shapes):
    file, task = ROOT / "examples" / "any_tuner.py", Task.of(tasks_of(shapes)[0])
    method = make_method(f"{file}:IA3", lr=0.05)
    with method.bench.billing(0):
        teach(method, task)
    stock = runpy.run_path(str(file))["Tuned"](type("Stock", (), {"model": make_vit()})(), 0).backbone.model
    stock.load_state_dict(method.tuned.backbone.model.state_dict())
    assert method.bench.bill.passes == 12 * (1 + 2 * 2 + 1) and len(file.read_text().splitlines()) < 50
    close(method.tuned.backbone(PIXELS), stock(PIXELS))
    assert not torch.allclose(stock(PIXELS), make_vit()(PIXELS), atol=1e-3)


def save_timm(name, **arguments):
    model = timm.create_model(name, num_classes=7, **arguments).eval()
    Path(name).mkdir()
    save_file(model.state_dict(), f"{name}/model.safetensors")
    Path(name, "config.json").write_text(json.dumps({"architecture": name, "model_args": arguments}))
    model.reset_classifier(0)
    return model


@pytest.mark.lowest
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("test_resnet", {}),
        ("test_convnext", {}),
        ("swin_tiny_patch4_window7_224", {"img_size": 32, "embed_dim": 12, "depths": [1, 1], "num_heads": [1, 1]}),
        ("vit_base_patch16_siglip_224", {"img_size": 32, "embed_dim": 12, "depth": 1}),
    ],
)
def test_any_timm_model_gives_its_own_features(name, arguments):
    model, pixels = save_timm(name, **arguments), torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    engine = make_engine(load_backbone(name, 32), Encoding(image_size=32, normalize=False))
    close(engine.encode(pixels, [None])[:, 0], model(pixels / 255))


def test_which_methods_run_on_a_resnet(shapes):
    save_timm("test_resnet")
    for method in ("simplecil", "ranpac", "fecam", "er"):
        assert run(shapes, "test_resnet", method=method, split="B0-Inc4", projection=64, lr=0.01).code == 0
    assert acmap("report", "out/run").code == 0
    suite = write_suite("suite.toml", Path("test_resnet"), [shapes], ["simplecil", "acmap"])
    for said in (run(shapes, "test_resnet").err, refusal("sweep", suite, "--out", "swept")):
        assert "ACMap puts its own parts into the blocks of a plain ViT" in said
    assert not list(Path("swept/runs").iterdir())
    with pytest.raises(UserError, match="plain ViT"):
        Model("model", method=f"{ROOT}/examples/distilled.py:Distilled", backbone="test_resnet").learn(shapes)


@pytest.mark.download
def test_simplecil_and_ranpac_on_timms_resnet18(shapes):
    try:
        find_weights(name := "timm/resnet18.a1_in1k")
    except UserError as error:
        pytest.skip(str(error))
    own = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    close(load_backbone(name)(PIXELS), own(PIXELS))
    finals = [
        run(shapes, name, method=each, image_size=32, projection=500).json["final"] for each in ("simplecil", "ranpac")
    ]
    assert min(finals) > 25


@pytest.mark.parametrize("whole", [True, False])
def test_clips_image_tower(whole):
    vision = {"hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 3}
    vision |= {"image_size": 16, "patch_size": 4}
    text = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.CLIPConfig(vision_config=vision, text_config=text)
    model = transformers.CLIPModel(config) if whole else transformers.CLIPVisionModel(config.vision_config)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.eval().save_pretrained("clip")
    bench = make_method("simplecil", make_engine(load_backbone("clip", 16))).bench
    close(bench.vit(PIXELS), (model.vision_model if whole else model)(PIXELS).pooler_output)
