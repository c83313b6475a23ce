"""Suite files: what to run. docs/suites.md describes each key."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, field_validator

from acmap.datasets.sources import resolve_source, source_name
from acmap.datasets.splits import Split
from acmap.engine.backbone.weights import anchor
from acmap.engine.settings import DEFAULT_SEED, MAX_SEED
from acmap.methods.catalogue import anchor_method, same_method
from acmap.methods.parts.paper import PAPER_BACKBONE
from acmap.support.documents import Typed, read_toml, validate
from acmap.support.errors import UserError
from acmap.support.names import squash, unknown

BUILT_IN_SUITES = {path.stem: path for path in sorted(Path(__file__).with_name("suites").glob("*.toml"))}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_entries(value: Any) -> Any:
    return [{"name": entry} if isinstance(entry, str) else entry for entry in _as_list(value)]


def _split_name(text: str) -> str:
    try:
        return str(Split.parse(text))
    except UserError as error:
        raise ValueError(str(error)) from None


OneOrMore = BeforeValidator(_as_list)
Splits = Annotated[list[Annotated[str, AfterValidator(_split_name)]], OneOrMore]
Names = Annotated[list[str], OneOrMore]
Number = Annotated[StrictInt, Field(ge=1)]


class DatasetEntry(Typed):
    name: str
    splits: Splits = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)


class OnDatasets(Typed):
    datasets: Names | None = None

    def applies_to(self, source: str) -> bool:
        return self.datasets is None or source in self.datasets


class MethodEntry(OnDatasets):
    name: str
    label: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    timed: bool = True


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
    backbone: str = PAPER_BACKBONE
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
    datasets = [entry.model_copy(update={"name": resolve_source(entry.name, folder)}) for entry in suite.datasets]

    def anchored(entry: OnDatasets | None) -> Any:
        if entry is None or entry.datasets is None:
            return entry
        by_name = {squash(source_name(dataset.name)): dataset.name for dataset in datasets}
        sources = [by_name.get(squash(name)) or resolve_source(name, folder) for name in entry.datasets]
        return entry.model_copy(update={"datasets": sources})

    return suite.model_copy(
        update={
            "backbone": anchor(suite.backbone, folder),
            "datasets": datasets,
            "methods": [anchored(m).model_copy(update={"name": anchor_method(m.name, folder)}) for m in suite.methods],
            **{key: anchored(getattr(suite, key)) for key in ("timing", "landscape", "drift")},
        }
    )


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
        for text in datasets:
            named = [entry for entry in suite.datasets if squash(source_name(entry.name)) == squash(text)]
            source = named[0].name if named and "/" not in text else resolve_source(text)
            chosen += [entry for entry in suite.datasets if entry.name == source] or [DatasetEntry(name=source)]
    if splits or added_splits:
        replaced, added = ([str(Split.parse(text)) for text in texts] for texts in (splits, added_splits))
        chosen = [e.model_copy(update={"splits": (replaced or e.splits or suite.splits) + added}) for e in chosen]
    variants = [] if methods else suite.methods
    for source in map(anchor_method, methods):
        variants += [entry for entry in suite.methods if same_method(entry.name, source)] or [MethodEntry(name=source)]
    changes = {"datasets": chosen, "methods": variants, "seeds": list(seeds) or suite.seeds}
    return validate(Suite, {**dict(suite), **changes, "backbone": anchor(backbone or suite.backbone)}, "Bad option")
