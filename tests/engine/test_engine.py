"""The fast paths against stock timm and peft, and the GPU path's logic on a CPU."""

import random

import numpy as np
import pytest
import torch
from peft import PeftModel
from PIL import Image
from tiny import make_engine, make_vit, picture, tasks_of, trained
from torchvision import transforms

from acmap.datasets.transforms import Augmentation, Framing, stack
from acmap.engine import devices
from acmap.engine import torch_engine as engine_module
from acmap.engine.backbone import frozen
from acmap.engine.backbone.frozen import FrozenLinear
from acmap.engine.loading import Feeder
from acmap.engine.settings import Encoding, Recipe
from acmap.engine.task import Task
from acmap.engine.training import training_orders
from acmap.methods.registry import BUILT_IN
from acmap.support.terminal import show_messages


@pytest.fixture(scope="module")
def tasks(shapes):
    return tasks_of(shapes)


@pytest.mark.parametrize("kind", ["bottleneck", "lora"])
def test_features_are_those_of_the_stock_forward_under_peft(tasks, tmp_path, kind):
    engine = make_engine()
    adapter = trained("acmap", tasks, engine=engine, adapter=kind).merged
    engine.export(adapter, tmp_path)
    stock, pixels = PeftModel.from_pretrained(make_vit(), tmp_path).eval(), engine.decode(tasks[0].test.images)
    frozen, adapted = engine.encode(pixels, [None, adapter]).unbind(1)
    torch.testing.assert_close(adapted, stock(pixels / 255), atol=1e-5, rtol=0)
    with stock.disable_adapter():
        torch.testing.assert_close(frozen, stock(pixels / 255), atol=1e-5, rtol=0)


def test_adapters_share_decoding_and_the_first_block(tasks, monkeypatch):
    engine, calls = make_engine(), []
    adapters = trained("ease", tasks, engine=engine).adapters
    engine._frozen.blocks[0].attn.proj.register_forward_hook(lambda *_: calls.append("block"))
    monkeypatch.setattr("acmap.datasets.images.decode", lambda *_, **__: calls.append("decode") or picture(0, 0))
    engine.encode(tasks[0].test.images, adapters)
    engine.encode(tasks[0].test.images, adapters[:1])
    assert calls == ["decode"] * 8 + ["block", "block"]


@pytest.mark.parametrize("size", [(32, 32), (50, 333), (301, 77)])
def test_framing_is_torchvisions(size):
    image = picture(0, 0).resize(size)
    resize = transforms.Resize(64, transforms.InterpolationMode.BICUBIC)
    assert np.array_equal(Framing(56, 0.875).centre(image), transforms.CenterCrop(56)(resize(image)))


def test_crops_keep_to_the_protocol():
    rng = random.Random(0)
    left, top, w, h, flipped = np.array([Augmentation(0.05, True).draw(400, 400, rng) for _ in range(2000)]).T
    assert min(left.min(), top.min()) >= 0 and max((left + w).max(), (top + h).max()) <= 400
    assert (w * h).min() / 400**2 == pytest.approx(0.05, abs=0.005)
    assert [(w / h).min(), (w / h).max()] == pytest.approx([3 / 4, 4 / 3], abs=0.02)
    assert flipped.mean() == pytest.approx(0.5, abs=0.05)


def test_resizing_on_the_device_is_pillows_to_a_grey_level(tasks):
    framing, cpu = Framing(56, 0.875), torch.device("cpu")
    orders = list(training_orders(Task.of(tasks[0]), Recipe(epochs=1, batch_size=5), seed=0))
    orders.append(orders[0]._replace(augmentation=None))
    by_pillow, on_device = (
        torch.cat([pixels for pixels, _ in Feeder(framing, cpu, 0, resize_on_device=flag).batches(orders)]).int()
        for flag in (False, True)
    )
    assert (by_pillow - on_device).abs().max() <= 1


def test_one_compiled_graph_serves_every_adapter_and_batch_size(tasks, monkeypatch):
    graphs = []
    monkeypatch.setattr(
        engine_module, "_compile", lambda f: torch.compile(f, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    torch._dynamo.reset()
    plain, compiled = make_engine(), make_engine(compile=True)
    adapters, pixels = trained("ease", tasks, engine=plain).adapters, plain.decode(tasks[0].train.images)
    for count in (12, 5, 1):
        torch.testing.assert_close(compiled.encode(pixels[:count], adapters), plain.encode(pixels[:count], adapters))
    assert len(graphs) == 1
    assert compiled.warm_up(adapters, Recipe()) and len(graphs) == 2  # and one for training
    torch.testing.assert_close(trained("ease", tasks, engine=compiled).adapters[-1].vector, adapters[-1].vector)
    assert len(graphs) == 2


def test_under_bf16_adapters_and_prototypes_stay_fp32(tasks, monkeypatch):
    exact = trained("acmap", tasks, lr=0.05)
    monkeypatch.setattr(devices, "choose_precision", lambda *_: "bf16")
    rounded = trained("acmap", tasks, lr=0.05)
    assert rounded.prototypes.dtype == rounded.merged.vector.dtype == torch.float32
    assert 0 < (rounded.prototypes - exact.prototypes).abs().max() < 0.2


def test_bf16_only_where_the_hardware_has_it(monkeypatch):
    for supported in (True, False):
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation, answer=supported: answer)
        assert devices.choose_precision("auto", torch.device("cuda")) == ("bf16" if supported else "fp32")
        assert devices.choose_precision("fp32", torch.device("cuda")) == "fp32"
        assert devices.choose_precision("auto", torch.device("cpu")) == "fp32"


def test_loader_workers_follow_the_jobs_allocation(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    gpu = torch.device("cuda")
    assert [devices.loader_workers(gpu), devices.loader_workers(gpu, sharing=2)] == [7, 3]
    assert devices.loader_workers(torch.device("cpu")) == 0


def test_training_reads_nothing_back_per_step(tasks):
    def reads(epochs):
        with torch.profiler.profile() as profile:
            trained("aper", tasks[:1], epochs=epochs)
        return sum(event.count for event in profile.key_averages() if event.key == "aten::_local_scalar_dense")

    assert reads(1) == reads(4)


def test_stack_is_channels_first():
    assert stack([Image.new("RGB", (2, 1), (1, 2, 3))]).tolist() == [[[[1, 1]], [[2, 2]], [[3, 3]]]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_packed_layer_gives_the_plain_ones_products_and_gradients(dtype):
    if not torch.backends.mkldnn.is_available() or (
        dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        pytest.skip("needs oneDNN's product in this precision")
    weight, bias, x = torch.randn(40, 16) / 4, torch.randn(40), torch.randn(3, 5, 16, requires_grad=True)
    layers = [FrozenLinear(weight, bias, dtype, pack=pack) for pack in (True, False)]
    found, expected = (
        [each(x), each.then_gelu(x.detach()), *torch.autograd.grad(each.then_gelu(x).sum(), x)] for each in layers
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5 if dtype == torch.float32 else 0.1)


def test_without_the_packed_product_the_plain_one_serves(monkeypatch):
    monkeypatch.setattr(frozen, "Packed", lambda *_: torch.ops.mkldnn.absent)
    assert not frozen.packing_pays(130, torch.float32)


def test_fast_is_bf16_only_in_hardware_and_auto_says_so_once(monkeypatch, capsys):
    show_messages()
    for flags, fast in (("avx2", "fp32"), ("avx2 avx512_bf16", "bf16")):
        monkeypatch.setattr(devices, "_cpu_info", lambda flags=flags: flags)
        chosen = [devices.choose_precision(asked, torch.device("cpu")) for asked in ("fast", "auto", "auto", "fp32")]
        assert chosen == [fast, "fp32", "fp32", "fp32"]
        assert capsys.readouterr().err.count("precision=fast") == (fast == "bf16")


def test_kept_pictures_stay_within_their_bound(tasks):
    feeder = Feeder(Framing(16, 1), torch.device("cpu"), 0, resize_on_device=False, memory_bytes=5 * 3 * 16 * 16)
    first, again = (torch.cat(list(feeder.framed(tasks[0].train.images.samples, 4))) for _ in range(2))
    assert torch.equal(first, again) and feeder.bytes_kept == 5 * 3 * 16 * 16


def test_one_small_batch_is_spread_over_all_loaders(tasks, monkeypatch):
    feeder, sizes = Feeder(Framing(16, 1), torch.device("cpu"), 2, resize_on_device=False), []
    read = feeder._read
    monkeypatch.setattr(feeder, "_read", lambda orders: read([o for o in orders if not sizes.append(len(o.samples))]))
    assert [len(batch) for batch in feeder.framed(tasks[0].train.images.samples, 128)] == [12] and sizes == [6, 6]


def test_more_than_eight_kinds_of_pass_are_all_compiled(tasks, monkeypatch):
    graphs = []
    monkeypatch.setattr(
        engine_module, "_compile", lambda f: torch.compile(f, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    torch._dynamo.reset()
    engine, limit = make_engine(make_vit(depth=1), compile=True), torch._dynamo.config.cache_size_limit
    for rank in range(1, 11):
        engine.encode(engine.decode(tasks[0].test.images), [engine.initial_adapter(Recipe(rank=rank), 0)])
    assert len(graphs) >= 10 and torch._dynamo.config.cache_size_limit == limit


@pytest.mark.parametrize(
    "path", [pytest.param("emulated"), *(pytest.param(p, marks=pytest.mark.gpu) for p in ("plain", "compiled"))]
)
@pytest.mark.parametrize("precision", ["fp32", "fast"])
@pytest.mark.parametrize("name", ["acmap", "ranpac", "coda-prompt", "slca"])
def test_a_faster_path_agrees_with_fp32_on_the_cpu(tasks, monkeypatch, name, precision, path):
    """The error is held against what training changed, so a lost adapter or prompt cannot pass."""
    options = {"dropout": 0, "lr": 0.3 if name in ("acmap", "ranpac") else 0.01, "align_epochs": 0}
    plain = make_engine(kernels="plain")
    expected = trained(name, tasks[:2], engine=plain, **options).score(tasks[0].test.images)
    idle = trained(name, tasks[:2], engine=plain, **options | {"lr": 1e-9}).score(tasks[0].test.images)
    monkeypatch.setattr(devices, "has_bf16", lambda _: True)
    on_cpu = {"kernels": "packed" if precision == "fp32" else "plain"}  # Not every CPU can pack bf16.
    machine = on_cpu if path == "emulated" else {"device": "cuda", "compile": path == "compiled", "workers": 2}
    engine = make_engine(
        encoding=Encoding(image_size=16, crop_ratio=1, normalize=False, precision=precision), **machine
    )
    assert (engine.device, engine.kernels, engine.precision) != (plain.device, plain.kernels, plain.precision)
    found = trained(name, tasks[:2], engine=engine, **options).score(tasks[0].test.images).cpu()
    assert (found - expected).norm() < (0.01 if precision == "fp32" else 0.3) * (idle - expected).norm()


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_rehearsal_that_a_gpu_makes_changes_no_number(tasks, monkeypatch, name):
    monkeypatch.setattr(engine_module, "_compile", lambda function: function)
    engines = make_engine(compile=True), make_engine()
    found, expected = (
        trained(name, tasks[:2], engine=each, lr=0.01, align_epochs=1).score(tasks[0].test.images) for each in engines
    )
    torch.testing.assert_close(found, expected)
    assert engines[0].warm_up_seconds > 0 or not engines[0]._networks  # A private backbone runs as timm has it.
