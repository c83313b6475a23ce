"""`acmap doctor` and a worker's check of its device, with planted faults."""

import pytest
import torch
from commands import acmap, run
from tiny import make_vit

from acmap.benchmarks import doctor, speeds
from acmap.engine import devices, torch_engine
from acmap.engine.backbone.forward import Network
from acmap.engine.backbone.frozen import FrozenLinear


def plant(monkeypatch, fault):
    """Each spoils only the engine's own forward pass, and not the stock one."""
    forward, linear = Network.forward, FrozenLinear.forward
    if fault == "noise in bf16":
        monkeypatch.setattr(
            FrozenLinear, "forward", lambda self, x: (y := linear(self, x)) * (1 + (y.dtype == torch.bfloat16))
        )
    elif fault == "lost gradient":
        monkeypatch.setattr(Network, "forward", lambda *given: (y := forward(*given)).detach() + 0 * y)
    elif fault == "NaN":
        monkeypatch.setattr(Network, "forward", lambda *given: forward(*given) * torch.nan)
    elif fault == "wrong when compiled":
        monkeypatch.setattr(torch_engine, "_compile", lambda function: lambda *given: function(*given).roll(1, 0))
    elif fault == "no compiler":
        monkeypatch.setattr(torch_engine, "_compile", lambda _: lambda *_: 1 / 0)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    vit = make_vit().eval().requires_grad_(False)
    vit.pretrained_cfg = {"mean": 0.5, "std": 0.5}
    monkeypatch.setattr(doctor, "random_backbone", lambda: vit)
    monkeypatch.setattr(doctor, "_images_of_the_paper", lambda: (3600, 7200))
    monkeypatch.setattr(speeds, "_SECONDS_A_MEASUREMENT", 0.001)
    monkeypatch.setattr(devices, "has_bf16", lambda _: True)
    monkeypatch.setattr(torch_engine, "_compile", lambda function: function)


def test_a_healthy_device_passes_and_is_timed():
    findings = acmap("doctor", "--device", "cpu", "--set", "compile=true", "--json").json["findings"]
    assert [each["path"] for each in findings] == ["plain fp32", "plain bf16", "compiled fp32", "compiled bf16"]
    assert all(each["paper_hours"] == pytest.approx(1 / each["training"] + 2 / each["encoding"]) for each in findings)


@pytest.mark.parametrize(
    ("fault", "failures"),
    [("noise in bf16", 2), ("lost gradient", 4), ("NaN", 4), ("wrong when compiled", 2), ("no compiler", 2)],
)
def test_the_doctor_finds_a_planted_fault(monkeypatch, fault, failures):
    plant(monkeypatch, fault)
    ended = acmap("doctor", "--device", "cpu", "--set", "compile=true")
    assert (ended.code, ended.out.count("FAILED")) == (1, failures)


@pytest.mark.parametrize(
    ("fault", "used"),
    [("wrong when compiled", "plain bf16"), ("no compiler", "plain bf16"), ("noise in bf16", "plain fp32")],
)
def test_a_run_takes_the_path_that_passes_and_records_it(shapes, backbone, monkeypatch, fault, used):
    plant(monkeypatch, fault)
    ended = run(shapes, backbone, compile=True, precision="fast")
    environment = ended.json["environment"]
    assert used in ended.err and used in environment["notes"][-1] and environment["precision"] == used.split()[1]


def test_a_run_stops_if_no_path_passes(shapes, backbone, monkeypatch):
    plant(monkeypatch, "lost gradient")
    ended = run(shapes, backbone, compile=True)
    assert ended.code == 2 and "training off by" in ended.err


@pytest.mark.parametrize(("gpu", "build"), [("Tesla V100, 535.1, 7.0", "cu126"), ("B200, 580.2, 10.0", "cu130")])
def test_the_advice_names_a_torch_that_fits_the_gpu(tmp_path, monkeypatch, gpu, build):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpu}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert f"whl/{build}" in devices.gpu_advice() and gpu.split(",")[0] in devices.gpu_advice()
