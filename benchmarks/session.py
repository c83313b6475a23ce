"""Turning a planned run back into tasks and a method, with one backbone and cache for all runs of a process."""

import platform
from functools import cache, lru_cache
from importlib import metadata

from acmap.benchmarks.inputs import DatasetKey
from acmap.benchmarks.jobs import Resources, Setup
from acmap.benchmarks.results import Environment
from acmap.datasets.images import Dataset
from acmap.datasets.sources import open_dataset
from acmap.datasets.splits import parse_split
from acmap.datasets.tasks import Selection, TaskData, make_tasks
from acmap.engine.backbone.weights import weights_at_hand
from acmap.engine.cache import Cache
from acmap.engine.devices import describe_hardware, release_memory
from acmap.engine.protocol import Backend
from acmap.engine.settings import Encoding
from acmap.engine.workbench import Workbench
from acmap.methods.base import Method, create
from acmap.methods.edits import edits_besides
from acmap.methods.registry import BUILT_IN, find_method
from acmap.support.documents import take, take_stored
from acmap.support.errors import UserError
from acmap.support.files import digest

# An edit to the engine can change any cached work. One to a method changes only what its `code` already names.
_SHARED_EDITS = edits_besides(kind.__module__ for kind in BUILT_IN.values())


class Session:
    def __init__(
        self, resources: Resources, datasets: dict[DatasetKey, Dataset] | None = None, sharing: int = 1
    ) -> None:
        """`sharing` is the number of workers on this one's device."""
        self.resources, self.sharing = resources, sharing
        self.cache = Cache(resources.cache, resources.machine.cache_gb * 1e9)
        self.engines: dict[tuple[str, Encoding], Backend] = {}
        self.fresh_since = 0.0  # Set for forced work, which takes nothing from the cache of earlier sweeps.
        self._datasets = dict(datasets or {})
        self._cut = lru_cache(4)(self._make_tasks)

    def tasks(self, setup: Setup) -> list[TaskData]:
        run, key = setup.run, setup.dataset_key
        if key not in self._datasets:
            self._datasets[key] = open_dataset(key[0], self.resources.data, reading=key[1])
        _require_unchanged(f"The dataset {key[0]}", self._datasets[key].fingerprint, run.dataset.fingerprint)
        return self._cut(key, run.split, run.seed, take(Selection, run.protocol))

    def method(self, setup: Setup, *, to_time: bool = False) -> Method:
        """One that has learned nothing yet."""
        found, run = find_method(setup.method_source), setup.run
        if not found.runs_again:
            planned = run.method.code, run.method.version
            _require_unchanged(f"The method {found.source}", (found.code, found.kind.version), planned)
        engine = self.engine(setup)
        self.cache.begin_run(
            f"{self._hardware(engine)}, {engine.kernels} kernels", salt=digest(self.fresh_since, _SHARED_EDITS)
        )
        attempt = run.planned_at if found.runs_again else 0
        code = digest(run.method.code, found.kind.version, attempt)
        bench = Workbench(engine, self.cache, run.seed, setup.tasks, code)
        others = found.kind.timing_settings if to_time else {}
        return create(found.kind, take_stored(found.kind.Settings, {**run.method.settings, **others}), bench)

    def engine(self, setup: Setup) -> Backend:
        key = setup.run.backbone.fingerprint, take(Encoding, setup.run.protocol)
        if key not in self.engines:
            self.engines.clear()  # Or it would count in the peak memory of the next one's runs.
            release_memory()
            self.engines[key] = self._load_engine(setup, key[1])
        return self.engines[key]

    def take_spent_passes(self) -> int:
        """The passes really made since the last call."""
        spent, self.cache.spent_passes = self.cache.spent_passes, 0
        return spent

    def environment(self, setup: Setup) -> Environment:
        engine = self.engine(setup)
        return Environment(
            hardware=self._hardware(engine),
            precision=engine.precision,
            kernels=engine.kernels,
            versions=_versions(),
            notes=list(engine.notes),
        )

    def _hardware(self, engine: Backend) -> str:
        hardware = describe_hardware(engine.device)
        return f"{hardware}, shared by {self.sharing} jobs" if self.sharing > 1 else hardware

    def _make_tasks(self, key: DatasetKey, split: str, seed: int, selection: Selection) -> list[TaskData]:
        return make_tasks(self._datasets[key], parse_split(split), seed, selection)

    def _load_engine(self, setup: Setup, encoding: Encoding) -> Backend:
        from acmap.engine.checks import checked_engine  # timm and peft take seconds to import; a plan needs neither.

        backbone = setup.run.backbone
        weights = weights_at_hand(backbone.name)
        if weights is None:
            raise UserError(f"The weights of {backbone.name} are not on this node. Put HF_HOME on a shared disk.")
        _require_unchanged(f"The backbone {backbone.name}", weights.fingerprint, backbone.fingerprint)
        return checked_engine(weights, encoding, self.resources.machine)


@cache
def _versions() -> dict[str, str]:
    packages = ("acmap", "torch", "timm", "peft", "pillow", "numpy")
    return {"python": platform.python_version(), **{name: metadata.version(name) for name in packages}}


def _require_unchanged(what: str, found: object, planned: object) -> None:
    if found != planned:
        raise UserError(f"{what} has changed since the sweep was planned. Run the sweep again.")
