"""What a run costs, whether its work was computed or found in the cache."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pydantic import BaseModel

from acmap.engine.cache import Cache, Cost
from acmap.engine.learner import Vit
from acmap.engine.protocol import Backend
from acmap.engine.uncounted import watching


class Bill(BaseModel):
    """What a run costs alone: each unit counts once."""

    units: set[str] = set()
    seconds: float = 0
    passes: int = 0
    peak_bytes: int = 0
    has_uncounted_passes: bool = False

    def charge(self, cost: Cost, key: str | None = None) -> None:
        if key in self.units:
            return
        if key:
            self.units.add(key)
        self.seconds += cost.seconds
        self.passes += cost.passes
        self.peak_bytes = max(self.peak_bytes, cost.peak_bytes)


class Meter:
    def __init__(self, engine: Backend, cache: Cache, vit: Vit) -> None:
        self._engine, self._cache, self._vit = engine, cache, vit
        self.bill = Bill()
        self._state_bytes = 0
        # Time and passes that belong to a request, and so not to the code that made it.
        self._answered_seconds = self._answered_passes = 0.0
        self._peak_memory()  # Forget what ran before.

    def charge(self, cost: Cost, key: str | None = None) -> None:
        if key not in self.bill.units:
            self.bill.charge(cost._replace(peak_bytes=cost.peak_bytes + self._state_bytes), key)

    @contextmanager
    def method_at_work(self, state_bytes: int) -> Iterator[None]:
        """Also charge the method's own time, memory and passes, between its requests."""
        self._state_bytes = 0 if self._engine.device.type == "cuda" else state_bytes
        with watching(lambda: setattr(self.bill, "has_uncounted_passes", True)), self.measuring() as cost:
            yield
            self.charge(cost())

    @contextmanager
    def answering(self) -> Iterator[None]:
        seconds, passes = self.own_work()
        yield
        seconds_now, passes_now = self.own_work()
        self._answered_seconds += seconds_now - seconds
        self._answered_passes += passes_now - passes

    @contextmanager
    def measuring(self, known_passes: int = 0) -> Iterator[Callable[[], Cost]]:
        """Yields a function that ends the measurement. Passes through the learners' `vit` count themselves."""
        self.charge(Cost(0, 0, self._peak_memory()))
        seconds, passes = self.own_work()

        def cost() -> Cost:
            seconds_now, passes_now = self.own_work()
            made = known_passes + round(passes_now - passes)
            self._cache.spent_passes += made
            return Cost(seconds_now - seconds, made, self._peak_memory())

        yield cost

    def own_work(self) -> tuple[float, float]:
        """A clock and a count of passes, which stand still for answered requests and for warming up."""
        seconds = time.perf_counter() - self._engine.warm_up_seconds - self._answered_seconds
        return seconds, self._vit.passes - self._answered_passes

    def add_own_work(self, seconds: float, passes: float) -> None:
        """Count work that a killed process did, as if it were done now."""
        self._answered_seconds -= seconds
        self._answered_passes -= passes

    def _peak_memory(self) -> int:
        """Without the state of the method that asks, since other methods may reuse the unit."""
        return self._engine.take_peak_memory(self._cache.bytes_in_memory + self._state_bytes)
