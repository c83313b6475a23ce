"""Suite files: what to run. docs/suites.md describes each key."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PrivateAttr, StrictInt, field_validator

from acmap.datasets.sources import resolve_source, source_name, split_copy
from acmap.datasets.splits import SplitText, parse_split
from acmap.engine.backbone.weights import anchor
from acmap.engine.settings import DEFAULT_SEED, MAX_SEED
from acmap.methods.catalogue import anchor_method, same_method
from acmap.methods.paper import PAPER_BACKBONE
from acmap.support.documents import Typed, read_toml, validate
from acmap.support.errors import UserError
from acmap.support.names import squash, unknown

BUILT_IN_SUITES = {path.stem: path for path in sorted(Path(__file__).with_name("suites").glob("*.toml"))}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_splits(value: Any) -> Any:
    """A list of numbers is the sizes of one split's tasks."""
    values = _as_list(value)
    return [values] if values and all(isinstance(each, int) for each in values) else values


def _as_entries(value: Any) -> Any:
    return [{"name": entry} if isinstance(entry, str) else entry for entry in _as_list(value)]


OneOrMore = BeforeValidator(_as_list)
Splits = Annotated[list[SplitText], BeforeValidator(_as_splits)]
Names = Annotated[list[str], OneOrMore]
Number = Annotated[StrictInt, Field(ge=1)]
Label = Annotated[str, Field(min_length=1, max_length=200)]


class DatasetEntry(Typed):
    name: str
    splits: Splits = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)


class OnDatasets(Typed):
    datasets: Names | None = None

    def applies_to(self, source: str) -> bool:
        return self.datasets is None or source in self.datasets


class BackboneEntry(Typed):
    name: str
    label: Label | None = None
    settings: dict[str, Any] = Field(default_factory=dict)


class MethodEntry(OnDatasets):
    name: str
    label: Label | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], OneOrMore, Field(min_length=1)]] = Field(default_factory=dict)
    splits: Splits | None = None
    backbones: Names | None = None
    timed: bool = True

    @property
    def grid_size(self) -> int:
        return math.prod(map(len, self.grid.values()))

    @property
    def points(self) -> list[dict[str, Any]]:
        """Each combination of the grid's values; without a grid, one that sets nothing."""
        return [dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())]

    def runs_with(self, source: str, split: str, backbone: BackboneEntry) -> bool:
        on_backbone = self.backbones is None or bool({backbone.name, backbone.label} & set(self.backbones))
        return self.applies_to(source) and on_backbone and (self.splits is None or split in self.splits)


class TimingEntry(OnDatasets):
    tasks: Annotated[list[Number], OneOrMore] = Field(default_factory=lambda: [1])
    images: int = Field(256, ge=1, le=50_000)
    repeats: int = Field(5, ge=1, le=1000)


class LandscapeEntry(OnDatasets):
    tasks: list[tuple[Number, Number, Number]] = Field(default_factory=lambda: [(2, 3, 4)])
    grid: int = Field(10, ge=2, le=101)
    images_per_class: int = Field(50, ge=1)

    @field_validator("tasks", mode="before")
    @classmethod
    def _one_triple(cls, value: Any) -> Any:
        return [value] if isinstance(value, list) and value and isinstance(value[0], int) else value


class DriftEntry(OnDatasets):
    tasks: Annotated[list[Number], OneOrMore] = Field(default_factory=lambda: [1])


class Suite(Typed):
    extends: str | None = None
    note: str | None = None
    backbone: str = PAPER_BACKBONE
    backbones: Annotated[list[BackboneEntry], BeforeValidator(_as_entries)] = Field(default_factory=list)
    seeds: Annotated[list[Annotated[StrictInt, Field(ge=0, le=MAX_SEED)]], OneOrMore, Field(min_length=1)] = Field(
        default_factory=lambda: [DEFAULT_SEED]
    )
    splits: Splits = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)
    datasets: Annotated[list[DatasetEntry], BeforeValidator(_as_entries), Field(min_length=1)]
    methods: Annotated[list[MethodEntry], BeforeValidator(_as_entries), Field(min_length=1)]
    timing: TimingEntry | None = None
    landscape: LandscapeEntry | None = None
    drift: DriftEntry | None = None
    _folder: Path = PrivateAttr(default_factory=Path)
    _unchosen: list[MethodEntry] = PrivateAttr(default_factory=list)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Suite) and dict(self) == dict(other)

    @property
    def folder(self) -> Path:
        """Where the paths in its settings start."""
        return self._folder

    @property
    def unchosen(self) -> list[MethodEntry]:
        """The methods that it was narrowed away from."""
        return self._unchosen

    @property
    def every_backbone(self) -> list[BackboneEntry]:
        return self.backbones or [BackboneEntry(name=self.backbone)]

    def splits_of(self, dataset: DatasetEntry) -> list[str]:
        if not (dataset.splits or self.splits):
            raise UserError(f'{source_name(dataset.name)} has no split. Add splits = ["B0-Inc5"], or pass --split.')
        return list(dict.fromkeys(dataset.splits or self.splits))


def suite_path(text: str) -> Path:
    if not os.path.isfile(text) and squash(text) in BUILT_IN_SUITES:  # noqa: PTH113 (never raises)
        return BUILT_IN_SUITES[squash(text)]
    if not os.path.exists(text):  # noqa: PTH110
        raise UserError(f"{unknown('suite', text, BUILT_IN_SUITES)} Nor is there a file of that name.")
    return Path(text)


def load_suite(path: Path) -> Suite:
    return build_suite(read_toml(path), str(path), path.parent)


def build_suite(values: dict[str, Any], where: str, folder: Path = Path()) -> Suite:
    """A checked suite whose paths are absolute. Those in `values` are relative to `folder`."""
    suite = validate(Suite, _with_base(values, where), where)
    suite._folder = folder.absolute()
    if "backbone" in values and "backbones" in values:
        raise UserError(f"{where}: give backbone or backbones, not both.")
    known = {each.name: anchor(each.name, folder) for each in suite.every_backbone}
    known |= {each.label: each.label for each in suite.backbones if each.label}
    datasets = [_resolved(entry, folder) for entry in suite.datasets]

    def anchored(entry: OnDatasets | None) -> Any:
        if entry is None or entry.datasets is None:
            return entry
        by_name = {squash(source_name(dataset.name)): dataset.name for dataset in datasets}
        sources = [by_name.get(squash(name)) or resolve_source(name, folder) for name in entry.datasets]
        return entry.model_copy(update={"datasets": sources})

    def method(entry: MethodEntry) -> Any:
        if absent := [name for name in entry.backbones or [] if name not in known]:
            raise UserError(f"{where}: {entry.name}: {unknown('backbone', absent[0], known)}")
        backbones = entry.backbones and [known[name] for name in entry.backbones]
        return anchored(entry).model_copy(update={"name": anchor_method(entry.name, folder), "backbones": backbones})

    return suite.model_copy(
        update={
            "backbone": anchor(suite.backbone, folder),
            "backbones": [entry.model_copy(update={"name": known[entry.name]}) for entry in suite.backbones],
            "datasets": datasets,
            "methods": [method(entry) for entry in suite.methods],
            **{key: anchored(getattr(suite, key)) for key in ("timing", "landscape", "drift")},
        }
    )


def _resolved(entry: DatasetEntry, folder: Path) -> DatasetEntry:
    name, copy = split_copy(entry.name, folder)
    return entry.model_copy(update={"name": resolve_source(name, folder), "settings": entry.settings | copy})


def _with_base(values: dict[str, Any], where: str) -> dict[str, Any]:
    """`extends` starts from a built-in suite: methods and settings are added to its own, other keys replace them."""
    name = values.get("extends")
    if not isinstance(name, str):
        return values
    if squash(name) not in BUILT_IN_SUITES:
        raise UserError(f"{where}: extends: {unknown('suite', name, BUILT_IN_SUITES)}")
    base = _with_base(read_toml(BUILT_IN_SUITES[squash(name)]), name)
    merged = {**base, **values, "methods": [*base["methods"], *_as_list(values.get("methods", []))]}
    if isinstance(values.get("settings"), dict):
        merged["settings"] = {**base.get("settings", {}), **values["settings"]}
    return merged


def narrow(
    suite: Suite,
    *,
    datasets: Sequence[str] = (),
    methods: Sequence[str] = (),
    seeds: Sequence[int] = (),
    splits: Sequence[str] = (),
    added_splits: Sequence[str] = (),
    backbone: str | None = None,
) -> Suite:
    """The suite with the command line's choices. A dataset or method that it lacks is added."""
    chosen = list(suite.datasets)
    if datasets:
        chosen = []
        for text, copy in map(split_copy, datasets):
            named = [entry for entry in suite.datasets if squash(source_name(entry.name)) == squash(text)]
            source = named[0].name if named and "/" not in text else resolve_source(text)
            entries = [entry for entry in suite.datasets if entry.name == source] or [DatasetEntry(name=source)]
            chosen += [entry.model_copy(update={"settings": entry.settings | copy}) for entry in entries]
    if splits or added_splits:
        replaced, added = ([str(parse_split(text)) for text in texts] for texts in (splits, added_splits))
        chosen = [e.model_copy(update={"splits": (replaced or e.splits or suite.splits) + added}) for e in chosen]
    variants = [] if methods else suite.methods
    for source in map(anchor_method, methods):
        variants += [entry for entry in suite.methods if same_method(entry.name, source)] or [MethodEntry(name=source)]
    changes: dict[str, Any] = {"datasets": chosen, "methods": variants, "seeds": list(seeds) or suite.seeds}
    if backbone:
        its_entries = [each for each in suite.backbones if backbone == each.label or anchor(backbone) == each.name]
        changes |= {"backbone": anchor(backbone), "backbones": its_entries}
    narrowed = validate(Suite, {**dict(suite), **changes}, "Bad option")
    narrowed._folder = suite.folder
    narrowed._unchosen = [entry for entry in (*suite.unchosen, *suite.methods) if entry not in variants]
    return narrowed
