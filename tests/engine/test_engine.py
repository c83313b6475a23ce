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
from acmap.engine.loading import Feeder
from acmap.engine.settings import Encoding, Recipe
from acmap.engine.task import Task
from acmap.engine.training import training_orders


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
    engine.vit.blocks[0].attn.register_forward_hook(lambda *_: calls.append("block"))
    monkeypatch.setattr("acmap.datasets.images.decode", lambda *_, **__: calls.append("decode") or picture(0, 0))
    engine.encode(tasks[0].test.images, adapters)
    assert calls == ["decode"] * 8 + ["block"]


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


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-2), ("auto", 0.3)])
@pytest.mark.parametrize("compiled", [False, True])
def test_gpu_agrees_with_cpu(tasks, precision, tolerance, compiled):
    encoding = Encoding(image_size=16, crop_ratio=1, normalize=False, precision=precision)
    on_gpu = make_engine(encoding=encoding, device="cuda", compile=compiled, workers=2)
    found, expected = (trained("acmap", tasks, engine=e, dropout=0, lr=0.05) for e in (on_gpu, make_engine()))
    torch.testing.assert_close(found.prototypes, expected.prototypes, atol=tolerance, rtol=0)
