"""From a suite to named runs and analyses, grouped by what they share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acmap.benchmarks.inputs import DatasetKey, Inputs, gather
from acmap.benchmarks.jobs import Item, Kind, Resources, Setup
from acmap.benchmarks.results import BackboneInfo, DatasetInfo, MethodInfo, Run
from acmap.benchmarks.suite import DatasetEntry, MethodEntry, Suite
from acmap.datasets.splits import Split
from acmap.datasets.tasks import Selection
from acmap.engine.settings import MATHS_VERSION, Encoding, Machine, take
from acmap.methods.parts import paper
from acmap.methods.registry import Registered, check_keys, find_method
from acmap.support.documents import Typed
from acmap.support.errors import UserError
from acmap.support.files import digest
from acmap.support.terminal import log

MAX_RUNS = 100_000
# The analyses follow every task's adapter, so they look into the ACMap that never stops.
_ANALYSED = MethodEntry(
    name="acmap", settings={"early_stop": None, "initial_weight_replacement": True, "centroid_mapping": True}
)


@dataclass
class Plan:
    groups: list[list[Item]]  # by dataset, split and seed
    inputs: Inputs
    resources: Resources

    @property
    def items(self) -> list[Item]:
        return [item for group in self.groups for item in group]


@dataclass(frozen=True)
class _Variant:
    """A method with all its settings on one dataset."""

    entry: MethodEntry
    method: Registered
    settings: Typed
    selection: Selection
    encoding: Encoding
    source: str

    @classmethod
    def of(cls, entry: MethodEntry, source: str, chosen: Mapping[str, Any]) -> "_Variant":
        method = find_method(entry.name)
        brought = {**paper.PROTOCOL.get(source, {}), **method.kind.dataset_settings.get(source, {})}
        values = {**brought, **chosen, **entry.settings}
        groups = take(method.kind.Settings, values), take(Selection, values), take(Encoding, values)
        return cls(entry, method, *groups, source)

    @property
    def dataset_key(self) -> DatasetKey:
        return self.source, self.selection.skip_bad_images

    @property
    def protocol(self) -> dict[str, Any]:
        return {**self.selection.model_dump(exclude={"skip_bad_images"}), **self.encoding.model_dump()}

    def has_paper_settings(self) -> bool:
        own = {key: value for key, value in self.settings if key in paper.ABLATED}
        papers = _Variant.of(MethodEntry(name=self.entry.name), self.source, own)
        same_protocol = {**self.protocol, "precision": None} == {**papers.protocol, "precision": None}
        return same_protocol and self.settings == papers.settings and self.method.source in paper.METHODS


def make_plan(suite: Suite, overrides: Mapping[str, Any], data: Path, cache: Path, *, download: bool) -> Plan:
    """Settings rank from low to high: defaults, the paper's, the suite's, its dataset's, `overrides`, the variant's."""
    _check(suite, overrides)
    resources = Resources(data=data, cache=cache, machine=take(Machine, {**suite.settings, **overrides}))
    cells = []
    for dataset in suite.datasets:
        chosen = {**suite.settings, **dataset.settings, **overrides}
        variants = [_Variant.of(m, dataset.name, chosen) for m in suite.methods if m.applies_to(dataset.name)]
        has_acmap = any(variant.method.source == "acmap" for variant in variants)
        cells.append((dataset, variants, _Variant.of(_ANALYSED, dataset.name, chosen) if has_acmap else None))
    keys = [v.dataset_key for _, variants, analysed in cells for v in (*variants, analysed) if v]
    if not keys:
        raise UserError("No chosen method applies to a chosen dataset, so there is nothing to run.")
    inputs = gather(suite.backbone, list(dict.fromkeys(keys)), data, download=download)
    groups, seen = [], set()
    for cell in cells:
        for items in _groups(suite, *cell, inputs):
            distinct = []
            for item in items:  # Two variants can come to the same settings.
                if item.id not in seen:
                    seen.add(item.id)
                    distinct.append(item)
            if distinct:
                groups.append(distinct)
    return Plan(groups, inputs, resources)


def _check(suite: Suite, overrides: Mapping[str, Any]) -> None:
    runs = len(suite.seeds) * len(suite.methods) * sum(len(suite.splits_of(dataset)) for dataset in suite.datasets)
    if runs > MAX_RUNS:
        raise UserError(f"The suite has {runs:,} runs, above the limit of {MAX_RUNS:,}. Split it into several.")
    methods = [find_method(entry.name) for entry in suite.methods]
    check_keys(overrides, methods, [Selection, Encoding, Machine])
    # Narrowing a suite leaves some of its settings without a method, which is no mistake.
    check_keys(suite.settings, methods, [Selection, Encoding, Machine], quiet=True)
    for dataset in suite.datasets:
        check_keys(dataset.settings, methods, [Selection, Encoding], quiet=True)
    for entry, method in zip(suite.methods, methods, strict=True):
        check_keys(entry.settings, [method], [Selection, Encoding])


def _groups(
    suite: Suite, dataset: DatasetEntry, variants: list[_Variant], analysed: _Variant | None, inputs: Inputs
) -> Iterator[list[Item]]:
    splits = suite.splits_of(dataset)
    for split in splits:
        for seed in suite.seeds:
            setups = [_setup(variant, split, seed, inputs) for variant in variants]
            items = [Item(id=setup.run.id, kind="run", setups=[setup]) for setup in setups]
            if (split, seed) == (splits[0], suite.seeds[0]):
                timed = {s.run.id: s for s, variant in zip(setups, variants, strict=True) if variant.entry.timed}
                items += _timing(suite, list(timed.values()))
                items += _analyses(suite, _setup(analysed, split, seed, inputs)) if analysed else []
            yield items


def _setup(variant: _Variant, split: str, seed: int, inputs: Inputs) -> Setup:
    method, dataset, weights = variant.method, inputs.datasets[variant.dataset_key], inputs.weights
    settings, caption = variant.settings.model_dump(mode="json"), method.caption(variant.settings)
    identity = (method.name, method.code, settings, dataset.name, dataset.fingerprint, split, seed, variant.protocol)
    run = Run(
        id=digest(MATHS_VERSION, weights.fingerprint, *identity),
        label=variant.entry.label or caption,
        caption=caption,
        method=MethodInfo(
            name=method.name, title=method.title, complexity=method.kind.complexity, settings=settings, code=method.code
        ),
        dataset=DatasetInfo(
            name=dataset.name, fingerprint=dataset.fingerprint, standard=dataset.standard, notes=list(dataset.notes)
        ),
        split=split,
        seed=seed,
        backbone=BackboneInfo(name=weights.name, fingerprint=weights.fingerprint),
        protocol=variant.protocol,
        maths=MATHS_VERSION,
        as_published=bool(dataset.standard)
        and split == paper.SPLITS[variant.source]
        and weights.timm_name == paper.PAPER_BACKBONE
        and variant.has_paper_settings(),
    )
    try:
        tasks = len(Split.parse(split).task_sizes(len(dataset.classes[: variant.selection.max_classes])))
    except UserError as error:
        raise UserError(f"{dataset.name}: {error}") from None
    skip = variant.selection.skip_bad_images
    return Setup(run=run, method_source=method.source, dataset_source=variant.source, skip_bad_images=skip, tasks=tasks)


def _analysis(kind: Kind, setups: list[Setup], **options: Any) -> Item:
    return Item(id=digest(kind, [setup.run.id for setup in setups], options), kind=kind, setups=setups, options=options)


def _timing(suite: Suite, setups: list[Setup]) -> Iterator[Item]:
    if setups and (timing := suite.timing) and timing.applies_to(setups[0].dataset_source):
        last = min(setup.tasks for setup in setups)
        counts = sorted({*(count for count in timing.tasks if count < last), last})
        yield _analysis("timing", setups, tasks=counts, images=timing.images, repeats=timing.repeats)


def _analyses(suite: Suite, setup: Setup) -> Iterator[Item]:
    items = []
    if (landscape := suite.landscape) and landscape.applies_to(setup.dataset_source):
        options = {"grid": landscape.grid, "images_per_class": landscape.images_per_class}
        items += [_analysis("landscape", [setup], tasks=list(tasks), **options) for tasks in landscape.tasks]
    if (drift := suite.drift) and drift.applies_to(setup.dataset_source):
        items += [_analysis("drift", [setup], tasks=[task]) for task in drift.tasks]
    for item in items:
        if max(item.options["tasks"]) <= setup.tasks:
            yield item
        else:
            log.warning("Leaving out the %s: the run has only %d task(s).", item.title, setup.tasks)
