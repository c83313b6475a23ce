"""Which setting reaches which method, and which of a method's settings are not its defaults."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from acmap.engine.settings import Machine, Recipe
from acmap.methods.base import Method
from acmap.methods.registry import BUILT_IN, Registered
from acmap.support.documents import Typed
from acmap.support.errors import UserError
from acmap.support.names import show_value, squash, unknown
from acmap.support.terminal import log

PROTOCOL = "protocol"  # `protocol.KEY` is never a method's


class Recipient(NamedTuple):
    method: Registered
    label: str | None = None

    @property
    def names(self) -> set[str]:
        return {squash(name) for name in (self.method.name, self.method.kind.__name__, self.label) if name}

    @property
    def fields(self) -> Mapping[str, Any]:
        return self.method.kind.Settings.model_fields


class RoutedSettings(NamedTuple):
    own: dict[str, Any]  # the method's
    shared: dict[str, Any]  # the protocol's and the machine's


class SettingsRouter:
    """Sends each setting to the methods that it is for. A key is bare, `METHOD.KEY` or `protocol.KEY`.

    `unchosen` are the methods that a suite was narrowed away from. Its settings keep the meaning that they give them.
    """

    def __init__(
        self, chosen: Sequence[Recipient], groups: Iterable[type[Typed]], unchosen: Sequence[Recipient] = ()
    ) -> None:
        self._chosen, self._all = chosen, [*chosen, *unchosen]
        self._shared = {key for group in groups for key in group.model_fields}
        self._claimed = {key for each in self._all for key in each.fields}
        self._known = self._shared | self._claimed | {k for m in BUILT_IN.values() for k in m.Settings.model_fields}

    def route(self, values: Mapping[str, Any], to: Recipient | None = None) -> RoutedSettings:
        own, shared, fields = {}, {}, to.fields if to else {}
        for scope, key, value in sorted(self._scoped(values), key=lambda setting: bool(setting[0])):
            is_for_it = to is not None and self._reaches(scope, to)
            if key in fields and (is_for_it or not scope):
                own[key] = value
            elif key in self._shared and (is_for_it or scope == PROTOCOL or not (scope or key in self._claimed)):
                shared[key] = value
        return RoutedSettings(own, shared)

    def check(self, values: Mapping[str, Any], *, quiet: bool = False) -> None:
        """Refuse a key that nothing has, and point out one that may not do what was meant."""
        idle = []
        for scope, key, _ in self._scoped(values):
            reached = [each for each in self._chosen if self._reaches(scope, each) or not scope]
            if scope:
                self._check_scoped(scope, key)
            elif key not in self._known:
                raise UserError(unknown("setting", key, self._known))
            else:
                self._check_meaning(key)
            if scope != PROTOCOL and not any(key in each.fields or key in self._shared for each in reached):
                idle.append(f"{scope}.{key}" if scope else key)
        if idle and not quiet:
            log.warning("No chosen method has the setting(s) %s, so they change nothing.", ", ".join(idle))

    def _reaches(self, scope: str, to: Recipient) -> bool:
        """`APER*` is one row's label, though but for its punctuation it is also the method's name."""
        is_a_method = any(scope.casefold() in (e.method.name.casefold(), e.method.title.casefold()) for e in self._all)
        if not is_a_method and any(scope == each.label for each in self._all):
            return scope == to.label
        return squash(scope) in to.names

    def _check_scoped(self, scope: str, key: str) -> None:
        everyone = [*self._all, *(Recipient(Registered(name, name, kind)) for name, kind in BUILT_IN.items())]
        named = [each for each in everyone if squash(scope) in each.names]
        if not named and scope != PROTOCOL:
            raise UserError(f"In {scope}.{key}: {unknown('method', scope, (each.method.name for each in everyone))}")
        if key not in (valid := self._shared.union(*(each.fields for each in named))):
            raise UserError(f"In {scope}.{key}: {unknown('setting', key, valid)}")
        if named and key in Machine.model_fields and not any(key in each.fields for each in named):
            raise UserError(f"{scope}.{key}: {key} is the same for all methods. Write it without {scope}.")

    def _check_meaning(self, key: str) -> None:
        if key in self._shared and key in self._claimed:
            owner = next(each.method.name for each in self._all if key in each.fields)
            way_out = f"Write {owner}.{key} to say so, or {PROTOCOL}.{key} for acmap's own."
            log.warning("%s is taken as the setting of %s alone. %s", key, owner, way_out)
        owners = {each.method.name: _meaning(each.method.kind, key) for each in self._chosen if key in each.fields}
        if len(set(owners.values())) > 1:
            way_out = f"To set one method's, write {next(iter(owners))}.{key}."
            log.warning("%s reaches %s, where it does not mean one thing. %s", key, ", ".join(owners), way_out)

    def _scoped(self, values: Mapping[str, Any]) -> list[tuple[str, str, Any]]:
        settings = []
        for name, value in values.items():
            is_dotted_key = isinstance(value, Mapping) and name not in self._known and "." not in name
            if is_dotted_key:  # TOML reads one as a table.
                settings += [(name, str(key), item) for key, item in value.items()]
            else:
                scope, _, key = str(name).rpartition(".")
                settings.append((scope, key, value))
        return settings


def check_keys(
    values: Mapping[str, Any], methods: Iterable[Registered], groups: Iterable[type[Typed]], *, quiet: bool = False
) -> None:
    SettingsRouter([Recipient(method) for method in methods], groups).check(values, quiet=quiet)


def dataset_defaults(kind: type[Method], dataset: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a dataset brings, less those whose default a subclass has stated since."""
    owner = next(base for base in kind.__mro__ if "dataset_settings" in vars(base) and issubclass(base, Method))
    if owner is Method and not issubclass(kind.Settings, Recipe):
        return {}
    covered = (Recipe if owner is Method else owner.Settings).__mro__
    values = kind.for_dataset(dataset, given).items()
    return {key: value for key, value in values if (stated := _stated_by(kind, key)) and stated[0] in covered}


def marks(kind: type[Method], changed: Mapping[str, Any]) -> tuple[str, ...]:
    """`key=value` for the changed settings that are the method's very own, and not a trait of its variants."""

    def is_common(key: str) -> bool:
        return key in Recipe.model_fields and _stated_by(kind, key)[-1].__module__.startswith("acmap.")

    own = {key: value for key, value in changed.items() if key not in kind.variant_keys and not is_common(key)}
    return tuple(f"{key}={show_value(value)}" for key, value in own.items())


def _stated_by(kind: type[Method], key: str) -> list[type]:
    """The classes that declare a setting, from the nearest to the first that did."""
    return [base for base in kind.Settings.__mro__ if key in inspect.get_annotations(base)]


def _meaning(kind: type[Method], key: str) -> object:
    """Settings with one description, or else with one origin, mean one thing."""
    return kind.Settings.model_fields[key].description or _stated_by(kind, key)[-1]
