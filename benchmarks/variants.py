"""From a suite's entries and settings to each method's complete, typed settings."""

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from acmap.benchmarks.inputs import DatasetKey
from acmap.benchmarks.suite import BackboneEntry, DatasetEntry, MethodEntry, Suite
from acmap.datasets.readers.reading import WHERE_KEYS, Reading
from acmap.datasets.tasks import Selection
from acmap.engine.settings import Encoding, Machine
from acmap.methods import paper
from acmap.methods.registry import Registered, find_method
from acmap.methods.settings import PROTOCOL, Recipient, RoutedSettings, SettingsRouter, dataset_defaults, marks
from acmap.support.documents import Typed, take
from acmap.support.errors import UserError
from acmap.support.files import anchored, digest, existing
from acmap.support.names import show_settings
from acmap.support.terminal import say_once


@dataclass(frozen=True)
class Variant:
    """A method with all its settings, on one dataset and backbone."""

    entry: MethodEntry
    point: dict[str, Any]  # of the entry's grid
    method: Registered
    source: str
    backbone: BackboneEntry
    given: RoutedSettings
    settings: Typed
    selection: Selection
    encoding: Encoding

    @property
    def dataset_key(self) -> DatasetKey:
        return self.source, take(Reading, dict(self.selection))

    @property
    def reading(self) -> dict[str, Any]:
        return self.selection.model_dump(mode="json", include=WHERE_KEYS)

    @property
    def protocol(self) -> dict[str, Any]:
        unused = {"val_share"} if self.selection.evaluate_on == "test" else set()
        selection = self.selection.model_dump(mode="json", exclude={"skip_bad_images", *WHERE_KEYS, *unused})
        return {**selection, **self.encoding.model_dump()}

    @property
    def changed(self) -> dict[str, Any]:
        """The method's settings that are not its defaults on this dataset."""
        kind = self.method.kind
        defaults = {
            key: field.get_default(call_default_factory=True) for key, field in kind.Settings.model_fields.items()
        }
        defaults |= dataset_defaults(kind, self.source, self.given.own)
        plain = self.settings.model_dump(mode="json")
        return {
            key: plain.get(key, value)
            for key, value in self.settings
            if key in self.given.own and value != defaults[key]
        }

    @property
    def caption(self) -> str:
        return self.method.caption(self.settings, marks(self.method.kind, self.changed))

    @property
    def family(self) -> str:
        """The name that all points of its grid share."""
        defaults = {key: field.default for key, field in self.method.kind.Settings.model_fields.items()}
        usual = self.settings.model_copy(update={key: defaults[key] for key in self.point if key in defaults})
        fixed = {key: value for key, value in self.changed.items() if key not in self.point}
        return self.entry.label or self.method.caption(usual, marks(self.method.kind, fixed))

    @property
    def label(self) -> str:
        if not self.point:
            return self.entry.label or self.caption
        return f"{self.family} [{show_settings(self.point)}]"

    def asked_for(self) -> dict[str, Any]:
        """Settings that give this variant again, in an entry of its own."""
        own, protocol = dict(self.settings), dict(self.selection) | dict(self.encoding)
        shared = {
            f"{PROTOCOL}.{key}" if key in own else key: protocol[key] for key in self.given.shared if key in protocol
        }
        return {key: own[key] for key in self.given.own} | shared

    def has_paper_settings(self) -> bool:
        usual = paper.PROTOCOL.get(self.source, {})
        protocol = {
            **take(Selection, usual).model_dump(exclude={"skip_bad_images"}),
            **take(Encoding, usual).model_dump(),
        }
        same_protocol = {**self.protocol, "precision": None} == {**protocol, "precision": None}
        return same_protocol and not self.method.code and self.changed.keys() <= {*paper.ABLATED, "buffer"}


class Resolver:
    """Settings rank from low to high: defaults, the paper's, the suite's, its backbone's, its dataset's, `overrides`,
    and the method entry's.
    """

    def __init__(self, suite: Suite, overrides: Mapping[str, Any]) -> None:
        self._suite, self._overrides = suite, overrides
        self._methods = {name: find_method(name) for name in dict.fromkeys(["acmap", *(e.name for e in suite.methods)])}
        self._methods = _told_apart(self._methods)
        self._chosen, self._unchosen = [self._recipient(entry) for entry in suite.methods], []
        for entry in suite.unchosen:
            with suppress(UserError):  # A broken method that is not run must not stop the others.
                self._unchosen.append(Recipient(find_method(entry.name), entry.label))
        self._router = SettingsRouter(self._chosen, [Selection, Encoding, Machine], self._unchosen)
        self._check()

    def machine(self) -> Machine:
        layers = (self._suite.settings, self._overrides)
        return take(Machine, {key: value for each in layers for key, value in self._router.route(each).shared.items()})

    def variant(
        self, entry: MethodEntry, point: dict[str, Any], dataset: DatasetEntry, backbone: BackboneEntry
    ) -> Variant:
        to, source = self._recipient(entry), dataset.name
        layers = [self._router.route(each, to) for each in (self._suite.settings, backbone.settings, dataset.settings)]
        overriding = _with_absolute_paths(self._router.route(self._overrides, to), Path())
        its_own = SettingsRouter([to], [Selection, Encoding]).route({**entry.settings, **point}, to)
        layers += [overriding, its_own]
        own = {key: value for layer in layers for key, value in layer.own.items()}
        shared = {key: value for layer in layers for key, value in layer.shared.items()}
        given = _with_absolute_paths(RoutedSettings(own, shared), self._suite.folder)
        settings = take(
            to.method.kind.Settings, {**dataset_defaults(to.method.kind, source, own), **_with_nones(own, to)}
        )
        protocol = {**paper.PROTOCOL.get(source, {}), **given.shared}
        selection = self._with_tables_found(take(Selection, protocol), source)
        if entry in self._suite.methods:
            self._point_out(entry, overriding, its_own, to.method.kind.idle_keys(settings))
        return Variant(entry, point, to.method, source, backbone, given, settings, selection, take(Encoding, protocol))

    def _recipient(self, entry: MethodEntry) -> Recipient:
        return Recipient(self._methods[entry.name], entry.label)

    def _check(self) -> None:
        suite = self._suite
        self._router.check(self._overrides)
        if len(self._unchosen) == len(suite.unchosen):  # Or a key could be that of a method which did not load.
            # Narrowing a suite leaves some of its settings without a method, which is no mistake.
            self._router.check(suite.settings, quiet=True)
            for settings in [each.settings for each in suite.datasets] + [each.settings for each in suite.backbones]:
                SettingsRouter(self._chosen, [Selection, Encoding], self._unchosen).check(settings, quiet=True)
        for entry, recipient in zip(suite.methods, self._chosen, strict=True):
            SettingsRouter([recipient], [Selection, Encoding]).check({**entry.settings, **entry.grid})

    def _point_out(
        self, entry: MethodEntry, overriding: RoutedSettings, its_own: RoutedSettings, idle: set[str]
    ) -> None:
        name = entry.label or self._methods[entry.name].title
        wanted, fixed = overriding.own | overriding.shared, its_own.own | its_own.shared
        if kept := [key for key in wanted if fixed.get(key, wanted[key]) != wanted[key]]:
            say_once(logging.WARNING, f"{name} keeps the {', '.join(kept)} that its entry in the suite gives it.")
        if unused := sorted(idle & {*wanted, *fixed}):
            say_once(logging.WARNING, f"With its other settings, {name} does not use {', '.join(unused)}.")

    def _with_tables_found(self, selection: Selection, source: str) -> Selection:
        """A table is looked for in the dataset, then beside the suite, then in the working folder."""

        def found(name: str) -> str:
            elsewhere = existing(name, self._suite.folder) or existing(name)
            return name if existing(name, Path(source)) or not elsewhere else str(elsewhere)

        if not selection.labels:
            return selection
        return selection.model_copy(update={"labels": tuple(map(found, selection.labels))})


def _told_apart(methods: dict[str, Registered]) -> dict[str, Registered]:
    """Two classes without a file can look alike and yet differ."""
    seen: Counter[str] = Counter()
    for name, method in methods.items():
        if method.runs_again and seen[method.code]:
            methods[name] = replace(method, code=digest(method.code, seen[method.code]))
        seen[method.code] += 1
    return methods


def _with_nones(own: dict[str, Any], to: Recipient) -> dict[str, Any]:
    """TOML has no None, so an optional setting takes "none" for it."""
    optional = {key for key in own if NoneType in get_args(to.fields[key].annotation)}
    return {key: None if key in optional and value == "none" else value for key, value in own.items()}


def _with_absolute_paths(routed: RoutedSettings, folder: Path) -> RoutedSettings:
    given = {key: routed.shared.get(key) for key in ("class_order", "from_copy")}
    paths = {key: str(anchored(value, folder)) for key, value in given.items() if isinstance(value, str | Path)}
    return RoutedSettings(routed.own, routed.shared | paths)
