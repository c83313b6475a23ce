"""Checking a device against the CPU, and measuring its speed. It needs no download."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch

from acmap.benchmarks.estimate import estimate
from acmap.benchmarks.plan import make_plan
from acmap.benchmarks.speeds import engine_speeds, made_up_photos, random_backbone, rate
from acmap.benchmarks.suite import BUILT_IN_SUITES, load_suite
from acmap.datasets.images import Images
from acmap.engine import devices
from acmap.engine.checks import Reference, describe_path
from acmap.engine.settings import Encoding, Machine
from acmap.engine.torch_engine import Engine
from acmap.support.errors import describe
from acmap.support.terminal import log


@dataclass
class Finding:
    """One way of running the backbone. Speeds are in images a second."""

    path: str
    problem: str
    errors: dict[str, float]
    encoding: float | None = None
    training: float | None = None
    paper_hours: float | None = None


@dataclass
class Diagnosis:
    hardware: str
    decoding: float
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_healthy(self) -> bool:
        return not any(finding.problem for finding in self.findings)

    def __str__(self) -> str:
        lines = [
            f"{self.hardware}, with a random ViT-B/16 at 224 px",
            f"Decoding: {self.decoding:,.0f} JPEGs a second",
            f"{'Path':<14} {'Encoding/s':>10} {'Training/s':>10} {'`paper` hours':>13}  Against fp32 on the CPU",
        ]
        for each in self.findings:
            speeds = ("–" if x is None else f"{x:,.1f}" for x in (each.encoding, each.training, each.paper_hours))
            errors = ", ".join(f"{name} {error:.1e}" for name, error in each.errors.items())
            verdict = f"FAILED: {each.problem}" if each.problem else f"passed; relative errors: {errors}"
            lines.append("{:<14} {:>10} {:>10} {:>13}  {}".format(each.path, *speeds, verdict))
        return "\n".join([*lines, "The hours are for all five seeds, one job at a time, on this one device."])


def diagnose(machine: Machine) -> Diagnosis:
    device, vit = devices.usable_device(machine.device), random_backbone()
    encoding = Encoding(image_size=vit.patch_embed.img_size[0], precision="fp32")
    machine = machine.model_copy(update={"pixels_gb": 0})
    reference, (trained, encoded) = Reference(vit, encoding), _images_of_the_paper()
    with tempfile.TemporaryDirectory(prefix="acmap-") as scratch:
        photos = made_up_photos(Path(scratch))
        plain = Engine(vit, "", encoding, machine.model_copy(update={"compile": False}))
        diagnosis = Diagnosis(devices.describe_hardware(device), rate(lambda count: plain.decode(photos(count)), 64))
        for precision, compiled in _paths(device, machine.compile):
            how = encoding.model_copy(update={"precision": precision}), machine.model_copy(update={"compile": compiled})
            finding = _examine(Engine(vit, "", *how), reference, photos)
            if finding.encoding and finding.training:
                finding.paper_hours = (trained / finding.training + encoded / finding.encoding) / 3600
            diagnosis.findings.append(finding)
    return diagnosis


def _paths(device: torch.device, compiles: bool | None) -> Iterator[tuple[str, bool]]:
    """Compiling is tried where a run would compile: on a CUDA GPU, or when it is asked for."""
    for compiled in [False, True] if (device.type == "cuda" if compiles is None else compiles) else [False]:
        yield from ((precision, compiled) for precision in ["fp32", "fast"][: 1 + devices.has_bf16(device)])


def _examine(engine: Engine, reference: Reference, photos: Callable[[int], Images]) -> Finding:
    log.info("Checking the %s path", describe_path(engine))
    verdict = reference.judge(engine)
    finding = Finding(describe_path(engine), verdict.problem, verdict.errors)
    if verdict.problem:
        return finding
    try:
        finding.encoding, finding.training, _ = engine_speeds(engine, photos)
    except RuntimeError as error:
        finding.problem = describe(error)
    return finding


def _images_of_the_paper() -> tuple[int, int]:
    """How many are trained on, and how many encoded."""
    with tempfile.TemporaryDirectory(prefix="acmap-") as nowhere:
        plan = make_plan(load_suite(BUILT_IN_SUITES["paper"]), {}, Path(nowhere), Path(nowhere), download=False)
        counted = estimate(plan, plan.items)
    return counted.training_passes // 2, sum(counted.passes.values()) - counted.training_passes
