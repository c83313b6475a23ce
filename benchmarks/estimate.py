"""Counting a plan's work, by running the real methods against an engine that does none."""

from dataclasses import dataclass

from acmap.benchmarks.execution.worker import compute
from acmap.benchmarks.jobs import Item, Setup
from acmap.benchmarks.plan import Plan
from acmap.benchmarks.session import Session
from acmap.engine.cache import Cache
from acmap.engine.counting import CountingEngine
from acmap.engine.settings import Encoding, take
from acmap.methods.base import Method
from acmap.methods.registry import find_method
from acmap.support.files import digest
from acmap.support.terminal import progress_bars

_VIT_B = {"hidden_size": 768, "num_hidden_layers": 12}


@dataclass
class Estimate:
    passes: dict[str, int]  # by item, with shared work counted once; an item that cannot be counted is absent
    rough: list[str]  # the methods whose work depends on the images
    unknown: list[str]  # the methods that are not counted
    cache_bytes: int


class _CountingSession(Session):
    def _settings(self, kind: type[Method], setup: Setup) -> Method.Settings:
        return take(kind.Settings, {**setup.run.method.settings, **kind.plan_settings})

    def _load_engine(self, setup: Setup, encoding: Encoding) -> CountingEngine:
        return CountingEngine(digest(dict(encoding)))


def estimate(plan: Plan, items: list[Item]) -> Estimate:
    """Shared work goes to the first of `items` that needs it."""
    session = _CountingSession(plan.resources, plan.inputs.datasets)
    session.cache = Cache()
    countable = {s.method_source: _countability(s.method_source) for item in items for s in item.setups}
    passes = {}
    with progress_bars() as bars:
        for item in bars.track(items, description="Counting the work"):
            if setups := [setup for setup in item.setups if countable[setup.method_source] != "unknown"]:
                compute(item.model_copy(update={"setups": setups}), session, None, lambda _: None)
                passes[item.id] = session.take_spent_passes()
    width, depth = (plan.inputs.weights.config.get(key, default) for key, default in _VIT_B.items())
    ranks = sum(engine.trained_ranks for engine in session.engines.values() if isinstance(engine, CountingEngine))
    cache_bytes = session.cache.bytes_in_memory * width // CountingEngine.width + 4 * 2 * ranks * width * depth
    rough, unknown = ([find_method(m).title for m in countable if countable[m] == how] for how in ("rough", "unknown"))
    return Estimate(passes, rough, unknown, cache_bytes)


def _countability(source: str) -> str:
    """A subclass does not inherit it: what its own code does with made-up features is anyone's guess."""
    return str(vars(find_method(source).kind).get("plan", "unknown"))
