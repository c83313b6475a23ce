"""A model's method, settings and backbone: from what the user gives, and what the model has stored."""

import multiprocessing
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from acmap.datasets.readers.reading import Reading
from acmap.engine.backbone.weights import Weights, find_weights
from acmap.engine.checks import checked_engine
from acmap.engine.settings import DEFAULT_SEED, MAX_SEED, Encoding, Machine
from acmap.engine.torch_engine import Engine
from acmap.methods.base import Method
from acmap.methods.catalogue import split_file_source
from acmap.methods.paper import PAPER_BACKBONE
from acmap.methods.registry import Registered, find_method, source_of
from acmap.methods.settings import PROTOCOL, Recipient, SettingsRouter
from acmap.model.description import FREE_SETTINGS, Description
from acmap.support.documents import Typed, take, take_stored
from acmap.support.errors import UserError
from acmap.support.terminal import log


class _Labels(Typed):
    """The keys of `Reading` that have a meaning for a model."""

    layout: Any = None
    labels: Any = None
    label_column: Any = None
    split_column: Any = None
    test_values: Any = None
    val_values: Any = None


class Configuration:
    def __init__(
        self,
        folder: Path,
        stored: Description | None,
        method: str | type[Method] | None,
        backbone: str | PathLike[str] | None,
        seed: int | None,
        settings: Mapping[str, Any],
    ) -> None:
        self._folder, self._stored = folder, stored
        self.method = _find_method(method, stored)
        if self.method.kind.keeps_images:
            raise UserError(f"{self.method.title} keeps old images, which a model never does. It is for benchmarks.")
        recipient = Recipient(self.method)
        router = SettingsRouter([recipient], [Encoding, Machine, _Labels])
        router.check(settings)
        own, shared = router.route(settings, recipient)
        own_then, shared_then = self._stored_settings()
        self.settings = take(self.method.kind.Settings, own_then | own)
        self.encoding = take(Encoding, shared_then | shared)
        self.reading = take(Reading, shared)
        # Compiling seldom pays for one lesson, and loaders that are not forked would run the user's script again.
        forks = multiprocessing.get_all_start_methods()[0] == "fork"
        self.machine = take(Machine, {"compile": False, "workers": None if forks else 0, **shared})
        self.backbone = str(backbone or (stored.backbone if stored else PAPER_BACKBONE))
        self.seed = (stored.seed if stored else DEFAULT_SEED) if seed is None else seed
        if not 0 <= self.seed <= MAX_SEED:
            raise UserError(f"The seed must be from 0 to {MAX_SEED}.")
        if stored:
            self._require_same(own_then, dict(self.settings))
            self._require_same(shared_then, dict(self.encoding))
            self._require_same({"seed": stored.seed}, {"seed": self.seed})

    @cached_property
    def weights(self) -> Weights:
        stored = self._stored
        try:
            weights = find_weights(self.backbone)
        except UserError as error:
            hint = " If the model's weights have moved, give their place with --backbone." if stored else ""
            raise UserError(f"{error}{hint}") from None
        if stored is None:
            return weights
        if weights.fingerprint != stored.backbone_fingerprint:
            raise UserError(
                f"{weights.name} holds other weights than those that {self._folder} was taught with "
                f"({stored.backbone}). Give the original ones with --backbone."
            )
        # Its features must stay those that it was taught with.
        return weights.model_copy(update={"config": weights.config | {"is_in_use": True}})

    @cached_property
    def engine(self) -> Engine:
        return checked_engine(self.weights, self.encoding, self.machine)

    def describe(self, earlier: Description | None) -> Description:
        """A model that is made this way, and has learned what `earlier` has."""
        own = self.settings.model_dump(mode="json")
        encoding = {f"{PROTOCOL}.{key}" if key in own else key: value for key, value in self.encoding}
        made: dict[str, Any] = {
            "method": self.method.name,
            "method_is_file": self.method.source != self.method.name and not self.method.is_built_in,
            "method_code": self.method.code,
            "backbone": self.weights.name,
            "backbone_fingerprint": self.weights.fingerprint,
            "seed": self.seed,
            "settings": own | encoding,
        }
        return earlier.model_copy(update=made) if earlier else Description(**made, tasks=[])

    def _stored_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The method's and the encoding's. Those that came after the model have the values that were in effect then."""
        if self._stored is None:
            return {}, {}
        stored = self._stored.settings
        apart = {key.removeprefix(f"{PROTOCOL}."): value for key, value in stored.items() if "." in key}
        return dict(take_stored(self.method.kind.Settings, stored)), dict(take(Encoding, stored | apart))

    def _require_same(self, then: dict[str, Any], now: dict[str, Any]) -> None:
        for key, value in then.items():
            if key not in FREE_SETTINGS and now[key] != value:
                raise UserError(f"{self._folder} has {key}={value}, which cannot change. Make a new model for that.")


def _find_method(given: str | type[Method] | None, stored: Description | None) -> Registered:
    text = source_of(given) if given else None
    if stored is None:
        return find_method(text or "acmap")
    # Opening a model from someone else must never run their code.
    if text is None and (stored.method_is_file or split_file_source(stored.method)):
        raise UserError(f"This model's method is a class in a file. Name it: --method FILE.py:{stored.method}")
    found = find_method(text or stored.method)
    if found.name != stored.method:
        raise UserError(f"This model's method is {stored.method}, not {found.name}. Make a new model for that.")
    if found.code != stored.method_code:
        log.warning("The code of %s has changed since this model was last taught.", found.name)
    return found
