"""Where the names of earlier releases live now. An import hook gives the same object for an old name as for the new."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from types import ModuleType
from typing import Any

# Below `acmap`. A key is a released module or `module:name`. A name that is not listed moved with its module.
MOVED = {
    "benchmarks.analyses:measure_drift": "benchmarks.analyses.drift:measure_drift",
    "benchmarks.analyses:measure_landscape": "benchmarks.analyses.landscape:measure_landscape",
    "benchmarks.cluster": "benchmarks.execution.slurm.cluster",
    "benchmarks.dry_run": "benchmarks.forecast",
    "benchmarks.execution.cancelling:heeding": "benchmarks.execution.cancelling:cancellable",
    "benchmarks.execution.status:Standing": "benchmarks.execution.status:RunStatus",
    "benchmarks.execution.status:current_standings": "benchmarks.execution.status:current_statuses",
    "benchmarks.execution.status:standings": "benchmarks.execution.status:statuses",
    "benchmarks.execution.supervisor:COMPANY": "benchmarks.execution.supervisor:WORKER_COUNTS",
    "benchmarks.folder": "benchmarks.output",
    "benchmarks.follow": "benchmarks.execution.progress",
    "benchmarks.inputs:Inputs": "benchmarks.inputs:DataAndWeights",
    "benchmarks.slurm": "benchmarks.execution.slurm.submit",
    "benchmarks.squeue": "benchmarks.execution.slurm.squeue",
    "benchmarks.status": "benchmarks.execution.status",
    "benchmarks.supervisor": "benchmarks.execution.supervisor",
    "benchmarks.sweep": "benchmarks.execution.sweep",
    "benchmarks.timing": "benchmarks.analyses.timing",
    "benchmarks.worker": "benchmarks.execution.worker",
    "benchmarks.workshop": "benchmarks.session",
    "benchmarks.workshop:Workshop": "benchmarks.session:Session",
    "benchmarks.workshop:describe_hardware": "engine.devices:describe_hardware",
    "cli.models:check_method": "cli.methods:check_method",
    "cli.models:methods": "cli.methods:methods",
    "cli.running:Where": "cli.options:Where",
    "datasets.catalogue:Entry": "datasets.catalogue:BuiltInDataset",
    "datasets.folders": "datasets.readers.folders",
    "datasets.layout": "datasets.readers.layout",
    "datasets.loose": "datasets.readers.pictures",
    "datasets.packed": "datasets.readers.packed",
    "datasets.readers.doubts": "datasets.readers.layout_checks",
    "datasets.readers.doubts:Doubt": "datasets.readers.layout_checks:LayoutProblem",
    "datasets.readers.doubts:find_doubt": "datasets.readers.layout_checks:find_layout_problem",
    "datasets.readers.label_tables:read_table": "released.calls:read_table",
    "datasets.readers.loose": "datasets.readers.pictures",
    "datasets.unread": "datasets.unsupported",
    "datasets.unread:refuse_unread_format": "datasets.unsupported:refuse_unsupported_format",
    "datasets.walking": "datasets.readers.walking",
    "engine.shelf": "engine.cache_file",
    "engine.shelf:Shelf": "engine.cache_file:CacheFile",
    "engine.training:fit": "released.calls:fit",
    "methods.adapter": "engine.adapters.adapter",
    "methods.backbone": "engine.backbone.build",
    "methods.bottleneck": "engine.adapters.bottleneck",
    "methods.cache": "engine.cache",
    "methods.cache_folder": "engine.cache_folder",
    "methods.conversion": "engine.backbone.conversion",
    "methods.counting": "engine.counting",
    "methods.devices": "engine.devices",
    "methods.engine": "engine.torch_engine",
    "methods.feeding": "engine.loading",
    "methods.heads": "methods.parts.heads",
    "methods.model": "model.model",
    "methods.model_files": "model.storage",
    "methods.network": "released.network",
    "methods.randomness": "engine.seeds",
    "methods.registry:check_keys": "methods.settings:check_keys",
    "methods.router": "methods.parts.router",
    "methods.settings:DEFAULT_SEED": "engine.settings:DEFAULT_SEED",
    "methods.settings:Dealer": "released.calls:Dealer",
    "methods.settings:Dealt": "methods.settings:RoutedSettings",
    "methods.settings:Encoding": "engine.settings:Encoding",
    "methods.settings:FirstTaskRecipe": "methods.paper:FirstTaskRecipe",
    "methods.settings:Group": "support.documents:Document",
    "methods.settings:MATHS_VERSION": "engine.settings:MATHS_VERSION",
    "methods.settings:MAX_SEED": "engine.settings:MAX_SEED",
    "methods.settings:Machine": "engine.settings:Machine",
    "methods.settings:Recipe": "engine.settings:Recipe",
    "methods.settings:WithHead": "methods.parts.heads:WithHead",
    "methods.settings:take": "support.documents:take",
    "methods.sources": "methods.catalogue",
    "methods.state:stored_bytes": "engine.packing:stored_bytes",
    "methods.state:stored_numbers": "engine.packing:stored_numbers",
    "methods.state:unpack": "engine.packing:unpack",
    "methods.tensor_files": "support.tensor_files",
    "methods.training": "engine.training",
    "methods.weights": "engine.backbone.weights",
    "methods.workbench": "engine.workbench",
    "methods.workbench:Bill": "engine.billing:Bill",
    "methods.workbench:Worker": "released.calls:Worker",
    "reports.accuracy_figures": "reports.figures.accuracy",
    "reports.accuracy_tables": "reports.tables.accuracy",
    "reports.analysis_figures": "reports.figures.analyses",
    "reports.comparison_tables": "reports.tables.comparison",
    "reports.comparison_tables:LEADING": "reports.tables.table:LEADING",
    "reports.figures.style:legend_name": "released.calls:legend_name",
    "reports.grid": "reports.pivot",
    "reports.grid:METHOD_ORDER": "reports.naming:METHOD_ORDER",
    "reports.grid:backbone_name": "reports.naming:backbone_name",
    "reports.grid:show_value": "support.names:show_value",
    "reports.published:DOUBT": "released.calls:DOUBT",
    "reports.published:DOUBTFUL_CAPTION": "released.calls:DOUBTFUL_CAPTION",
    "reports.style": "reports.figures.style",
    "reports.table": "reports.tables.table",
    "reports.table:as_csv": "reports.tables.formats:as_csv",
    "reports.table:as_latex": "reports.tables.formats:as_latex",
    "reports.table:as_markdown": "reports.tables.formats:as_markdown",
    "reports.table:as_text": "reports.tables.formats:as_text",
    "reports.tables.accuracy:Family": "reports.tables.accuracy:Variants",
    "reports.tables.comparison:cost_table": "reports.tables.cost:cost_table",
    "reports.tables.comparison:paired_table": "reports.tables.paired:paired_table",
    "reports.tables.comparison:plus_ablation_table": "reports.tables.paired:plus_ablation_table",
    "reports.timing_table": "reports.tables.timing",
    "support.documents:Added": "released.fields:Added",
    "support.documents:Growing": "released.fields:BackwardCompatible",
    "support.moved": "released.names",
}

_WORKSHOP = {"workshop": "session"}
# By the function's present place: each released name of an argument, and its name now.
RENAMED_ARGUMENTS = {
    "benchmarks.analyses.drift:measure_drift": _WORKSHOP,
    "benchmarks.analyses.landscape:measure_landscape": _WORKSHOP,
    "benchmarks.analyses.timing:measure_timing": _WORKSHOP,
    "benchmarks.execution.worker:attempt": _WORKSHOP,
    "benchmarks.execution.worker:compute": _WORKSHOP,
    "benchmarks.runner:run": _WORKSHOP,
    "datasets.decoding:open_image": {"path": "file"},
    "engine.cache:Cache.get": {"shelf": "file_name"},
    "engine.cache:Cache.put": {"shelf": "file_name"},
}


def _entries_of(module: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """By name, the table's entries for what is now this module."""
    entries = {}
    for key, value in table.items():
        place, _, name = key.partition(":")
        if name and MOVED.get(place, place) == module:
            entries[name] = value
    return entries


def _with_renamed(function: Callable[..., Any], new_names: Mapping[str, str]) -> Callable[..., Any]:
    @wraps(function)
    def either_name(*arguments: Any, **options: Any) -> Any:
        return function(*arguments, **{new_names.get(name, name): value for name, value in options.items()})

    vars(either_name)["renamed_arguments"] = new_names
    return either_name


class _Alias(Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"acmap.{MOVED[module.__name__.removeprefix('acmap.')]}")


class _WithReleasedNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        own_name = module.__name__.removeprefix("acmap.")
        moved = _entries_of(own_name, MOVED)

        def find(name: str) -> Any:
            if name not in moved:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            place, _, new_name = moved[name].partition(":")
            return getattr(import_module(f"acmap.{place}"), new_name)

        vars(module)["__getattr__"] = find
        for path, new_names in _entries_of(own_name, RENAMED_ARGUMENTS).items():
            class_name, _, name = path.rpartition(".")
            owner = getattr(module, class_name) if class_name else module
            setattr(owner, name, _with_renamed(attrgetter(path)(module), new_names))


class MovedNames(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "acmap":
            return None
        if module in MOVED:
            return ModuleSpec(name, _Alias())
        if _entries_of(module, MOVED | RENAMED_ARGUMENTS) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _WithReleasedNames(name, str(spec.origin))
            return spec
        return None
