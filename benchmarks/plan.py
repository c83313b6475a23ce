"""From a suite to named runs and analyses, grouped by what they share."""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from acmap.benchmarks.analyses.options import DriftOptions, LandscapeOptions, TimingOptions
from acmap.benchmarks.inputs import DataAndWeights, gather
from acmap.benchmarks.jobs import Item, Kind, Resources, Setup
from acmap.benchmarks.results import BackboneInfo, DatasetInfo, MethodInfo, Run, Trial
from acmap.benchmarks.suite import BackboneEntry, DatasetEntry, MethodEntry, Suite
from acmap.benchmarks.variants import Resolver, Variant
from acmap.datasets.readers.reading import Reading
from acmap.datasets.splits import DOMAINS
from acmap.datasets.tasks import ordered_names
from acmap.engine.settings import MATHS_VERSION
from acmap.methods import paper
from acmap.methods.catalogue import split_file_source
from acmap.methods.edits import SOURCE_DIGEST
from acmap.released.fields import added_fields
from acmap.support.errors import UserError
from acmap.support.files import digest
from acmap.support.terminal import log, say_once

MAX_RUNS = 100_000
# The analyses follow every task's adapter, so they look into the ACMap that never stops.
_ANALYSED = MethodEntry(
    name="acmap", settings={"early_stop": None, "initial_weight_replacement": True, "centroid_mapping": True}
)


@dataclass
class Plan:
    groups: list[list[Item]]  # by dataset, split and seed
    inputs: DataAndWeights
    resources: Resources

    @property
    def items(self) -> list[Item]:
        return [item for group in self.groups for item in group]


@dataclass
class _Cell:
    """The variants on one dataset and backbone."""

    dataset: DatasetEntry
    backbone: BackboneEntry
    variants: list[Variant]
    analysed: Variant | None


def make_plan(
    suite: Suite, overrides: Mapping[str, Any], data: Path, cache: Path, *, download: bool, force: bool = False
) -> Plan:
    splits = sum(len(suite.splits_of(each)) for each in suite.datasets)
    variants = sum(entry.grid_size for entry in suite.methods)
    runs = splits * variants * len(suite.seeds) * len(suite.every_backbone)
    if runs > MAX_RUNS:
        raise UserError(f"The suite has {runs:,} runs, above the limit of {MAX_RUNS:,}. Split it into several.")
    resolver = Resolver(suite, overrides)
    resources = Resources(data=data, cache=cache, machine=resolver.machine())
    if resources.machine.tensorboard and not find_spec("tensorboard"):
        raise UserError("tensorboard=true needs the extra of that name: pip install '.[tensorboard]'")
    cells = [
        _cell(suite, resolver, dataset, backbone) for dataset in suite.datasets for backbone in suite.every_backbone
    ]
    keys = [variant.dataset_key for cell in cells for variant in (*cell.variants, cell.analysed) if variant]
    if not keys:
        raise UserError("No chosen method applies to a chosen dataset, so there is nothing to run.")
    inputs = gather([each.name for each in suite.every_backbone], list(dict.fromkeys(keys)), data, download=download)
    now = time.time()
    groups = _without_twins([items for cell in cells for items in _groups(suite, cell, inputs, now)])
    plan = Plan(groups, inputs, resources)
    for item in plan.items:
        item.forced = force
    return plan


def _without_twins(groups: list[list[Item]]) -> list[list[Item]]:
    """Two variants can come to the same settings. The first stands for both, in every grid that either is in."""
    firsts: dict[str, Item] = {}
    for item in (item for group in groups for item in group):
        first = firsts.setdefault(item.id, item)
        first.run.trials = first.run.trials_with(item.run)
        if item.kind == "run" and item.run.label not in (first.run.label, item.run.caption) and not item.run.grids:
            said = f"{item.run.label} has the settings of {first.run.label}, so it gets no row of its own."
            say_once(logging.WARNING, said)
    distinct = [[item for item in group if firsts[item.id] is item] for group in groups]
    return [group for group in distinct if group]


def _cell(suite: Suite, resolver: Resolver, dataset: DatasetEntry, backbone: BackboneEntry) -> _Cell:
    splits = suite.splits_of(dataset)
    entries = [each for each in suite.methods if any(each.runs_with(dataset.name, s, backbone) for s in splits)]
    variants = [resolver.variant(entry, point, dataset, backbone) for entry in entries for point in entry.points]
    acmap = next((variant for variant in variants if variant.method.source == "acmap"), None)
    if acmap is None or not any(each and each.applies_to(dataset.name) for each in (suite.landscape, suite.drift)):
        return _Cell(dataset, backbone, variants, None)
    same_images = {key: value for key, value in acmap.given.shared.items() if key in Reading.model_fields}
    entry = _ANALYSED.model_copy(
        update={"settings": _ANALYSED.settings | {f"protocol.{k}": v for k, v in same_images.items()}}
    )
    return _Cell(dataset, backbone, variants, resolver.variant(entry, {}, dataset, backbone))


def _groups(suite: Suite, cell: _Cell, inputs: DataAndWeights, now: float) -> Iterator[list[Item]]:
    splits = suite.splits_of(cell.dataset)
    for split in splits:
        variants = [each for each in cell.variants if each.entry.runs_with(cell.dataset.name, split, cell.backbone)]
        for seed in suite.seeds:
            setups = [_setup(variant, split, seed, inputs, now) for variant in variants]
            for setup in setups:
                setup.run.note = suite.note or ""
            items = [Item(id=setup.run.id, kind="run", setups=[setup]) for setup in setups]
            if (split, seed) == (splits[0], suite.seeds[0]):
                pairs = zip(setups, variants, strict=True)
                timed = {setup.run.id: setup for setup, variant in pairs if variant.entry.timed and not variant.point}
                items += _timing(suite, list(timed.values()))
                if cell.analysed:
                    items += _analyses(suite, _setup(cell.analysed, split, seed, inputs, now))
            yield items


def _setup(variant: Variant, split: str, seed: int, inputs: DataAndWeights, now: float) -> Setup:
    dataset, weights = inputs.datasets[variant.dataset_key], inputs.backbones[variant.backbone.name]
    try:
        if variant.selection.class_order is not None:
            order = tuple(ordered_names(dataset, variant.selection))
            variant = replace(variant, selection=variant.selection.model_copy(update={"class_order": order}))
        tasks = inputs.task_count(variant.dataset_key, split, variant.selection)
    except UserError as error:
        raise UserError(f"{dataset.name}: {error}") from None
    notes = list(dataset.notes)
    if tasks == 1:
        notes.append(f"{split} leaves a single task, so nothing is learned incrementally.")
        say_once(logging.WARNING, f"{dataset.name}: {notes[-1]}")
    as_published = (
        bool(dataset.standard)
        and split in (paper.SPLITS[variant.source], paper.LATER_SPLITS.get(variant.source))
        and weights.timm_name == paper.PAPER_BACKBONE
        and variant.has_paper_settings()
    )
    method, protocol = _method_info(variant, as_published=as_published), variant.protocol
    if split != DOMAINS:
        protocol = {
            key: value for key, value in protocol.items() if key not in ("domain_order", "allow_missing_classes")
        }
    identity = [method.name, method.code, method.settings, dataset.name, dataset.fingerprint, split, seed, protocol]
    if method.version != 1:
        identity.append(method.version)
    run = Run(
        id=digest(MATHS_VERSION, weights.fingerprint, *identity),
        label=variant.label,
        caption=variant.caption,
        method=method,
        dataset=DatasetInfo(
            name=dataset.name,
            fingerprint=dataset.fingerprint,
            standard=dataset.standard,
            notes=notes,
            copy_checked=list(dataset.copy_checked),
            read_as=to_jsonable_python(dataset.read_as),
        ),
        split=split,
        seed=seed,
        backbone=BackboneInfo(name=weights.name, fingerprint=weights.fingerprint, label=variant.backbone.label or ""),
        protocol=protocol,
        maths=MATHS_VERSION,
        as_published=as_published,
        planned_at=now,
        trials=[_trial(variant, now)] if variant.point or variant.selection.evaluate_on == "val" else [],
    )
    return Setup(
        run=run,
        method_source=variant.method.source,
        dataset_source=variant.source,
        skip_bad_images=variant.selection.skip_bad_images,
        tasks=tasks,
        reading=variant.reading,
    )


def _method_info(variant: Variant, *, as_published: bool) -> MethodInfo:
    method, kind, settings = variant.method, variant.method.kind, variant.settings.model_dump(mode="json")
    return MethodInfo(
        name=method.name,
        title=method.title,
        complexity=kind.complexity,
        settings=settings,
        code=method.code,
        version=kind.version,
        file=(split_file_source(method.source) or [""])[0],
        changed=variant.changed,
        implied={key: was for key, was in added_fields(kind.Settings).items() if key not in settings},
        passes=kind.passes if method.is_built_in else vars(kind).get("passes", ""),
        source=SOURCE_DIGEST,
        edited=list(method.edited),
        runs_again=method.runs_again,
        keeps_images=kind.keeps_images,
        departures=kind.departures if as_published else "",
    )


def _trial(variant: Variant, now: float) -> Trial:
    return Trial(
        entry=variant.family,
        label=variant.entry.label,
        method_source=variant.method.source,
        dataset_source=variant.source,
        settings=to_jsonable_python(variant.asked_for()),
        grid=to_jsonable_python(variant.point),
        swept_at=now if variant.point else 0,
    )


def _analysis(kind: Kind, setups: list[Setup], options: BaseModel) -> Item:
    values = options.model_dump(mode="json")
    return Item(id=digest(kind, [setup.run.id for setup in setups], values), kind=kind, setups=setups, options=values)


def _timing(suite: Suite, setups: list[Setup]) -> Iterator[Item]:
    if setups and (timing := suite.timing) and timing.applies_to(setups[0].dataset_source):
        last = min(setup.tasks for setup in setups)
        counts = sorted({*(count for count in timing.tasks if count < last), last})
        yield _analysis("timing", setups, TimingOptions(tasks=counts, images=timing.images, repeats=timing.repeats))


def _analyses(suite: Suite, setup: Setup) -> Iterator[Item]:
    items = []
    if (landscape := suite.landscape) and landscape.applies_to(setup.dataset_source):
        for tasks in landscape.tasks:
            options = LandscapeOptions(tasks=tasks, grid=landscape.grid, images_per_class=landscape.images_per_class)
            items.append(_analysis("landscape", [setup], options))
    if (drift := suite.drift) and drift.applies_to(setup.dataset_source):
        items += [_analysis("drift", [setup], DriftOptions(tasks=(task,))) for task in drift.tasks]
    for item in items:
        if max(item.options["tasks"]) <= setup.tasks:
            yield item
        else:
            log.warning("Leaving out the %s: the run has only %d task(s).", item.title, setup.tasks)
