"""Turning a planned run back into tasks and a method, with one backbone and cache for all runs of a process."""

import platform
import re
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

from acmap.benchmarks.inputs import DatasetKey
from acmap.benchmarks.jobs import Resources, Setup
from acmap.benchmarks.results import Environment
from acmap.datasets.images import Dataset
from acmap.datasets.sources import open_dataset
from acmap.datasets.splits import Split
from acmap.datasets.tasks import Selection, TaskData, make_tasks
from acmap.engine.backbone.weights import weights_at_hand
from acmap.engine.cache import Cache
from acmap.engine.protocol import Backend
from acmap.engine.settings import Encoding, take
from acmap.engine.workbench import Workbench
from acmap.methods.base import Method, create
from acmap.methods.registry import find_method
from acmap.support.errors import UserError


class Session:
    def __init__(self, resources: Resources, datasets: dict[DatasetKey, Dataset] | None = None) -> None:
        self.resources = resources
        self.cache = Cache(resources.cache, resources.machine.cache_gb * 1e9)
        self.engines: dict[tuple[str, Encoding], Backend] = {}
        self._datasets = dict(datasets or {})

    def tasks(self, setup: Setup) -> list[TaskData]:
        run, key = setup.run, (setup.dataset_source, setup.skip_bad_images)
        if key not in self._datasets:
            self._datasets[key] = open_dataset(key[0], self.resources.data, skip_bad_images=key[1])
        _require_unchanged(f"The dataset {key[0]}", self._datasets[key].fingerprint, run.dataset.fingerprint)
        return make_tasks(self._datasets[key], Split.parse(run.split), run.seed, take(Selection, run.protocol))

    def method(self, setup: Setup) -> Method:
        """One that has learned nothing yet."""
        found = find_method(setup.method_source)
        _require_unchanged(f"The method {found.source}", found.code, setup.run.method.code)
        bench = Workbench(self.engine(setup), self.cache, setup.run.seed)
        return create(found.kind, self._settings(found.kind, setup), bench)

    def engine(self, setup: Setup) -> Backend:
        key = setup.run.backbone.fingerprint, take(Encoding, setup.run.protocol)
        if key not in self.engines:
            self.engines[key] = self._load_engine(setup, key[1])
        return self.engines[key]

    def take_spent_passes(self) -> int:
        """The passes really made since the last call."""
        spent, self.cache.spent_passes = self.cache.spent_passes, 0
        return spent

    def environment(self, setup: Setup) -> Environment:
        engine = self.engine(setup)
        return Environment(hardware=describe_hardware(engine.device), precision=engine.precision, versions=_versions())

    def _settings(self, kind: type[Method], setup: Setup) -> Method.Settings:
        return take(kind.Settings, setup.run.method.settings)

    def _load_engine(self, setup: Setup, encoding: Encoding) -> Backend:
        from acmap.engine.torch_engine import Engine  # timm and peft take seconds to import, and a plan needs neither.

        backbone = setup.run.backbone
        weights = weights_at_hand(backbone.name)
        if weights is None:
            raise UserError(f"The weights of {backbone.name} are not on this node. Put HF_HOME on a shared disk.")
        _require_unchanged(f"The backbone {backbone.name}", weights.fingerprint, backbone.fingerprint)
        return Engine.load(weights, encoding, self.resources.machine)


@cache
def _versions() -> dict[str, str]:
    packages = ("acmap", "torch", "timm", "peft", "pillow", "numpy")
    return {"python": platform.python_version(), **{name: metadata.version(name) for name in packages}}


@cache
def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            name = found[1]
    return f"{name}, {'MPS' if device.type == 'mps' else f'{torch.get_num_threads()} thread(s)'}"


def _require_unchanged(what: str, found: str, planned: str) -> None:
    if found != planned:
        raise UserError(f"{what} has changed since the sweep was planned. Run the sweep again.")
