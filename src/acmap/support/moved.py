"""Where the names of earlier releases live now. Importing an old name gives the same object as the new one."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Below `acmap`. A key is a released module or `module:name`. A name that is not listed moved with its module.
MOVED = {
    "benchmarks.analyses:measure_drift": "benchmarks.analyses.drift:measure_drift",
    "benchmarks.analyses:measure_landscape": "benchmarks.analyses.landscape:measure_landscape",
    "benchmarks.cluster": "benchmarks.execution.slurm.cluster",
    "benchmarks.dry_run": "benchmarks.forecast",
    "benchmarks.folder": "benchmarks.output",
    "benchmarks.follow": "benchmarks.execution.progress",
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
    "datasets.folders": "datasets.readers.folders",
    "datasets.layout": "datasets.readers.layout",
    "datasets.loose": "datasets.readers.loose",
    "datasets.packed": "datasets.readers.packed",
    "datasets.readers.label_tables:read_table": "released.calls:read_table",
    "datasets.walking": "datasets.readers.walking",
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
    "methods.network": "engine.backbone.forward",
    "methods.randomness": "engine.seeds",
    "methods.registry:check_keys": "methods.settings:check_keys",
    "methods.router": "methods.parts.router",
    "methods.settings:DEFAULT_SEED": "engine.settings:DEFAULT_SEED",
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
    "methods.training:fit": "released.calls:fit",
    "engine.training:fit": "released.calls:fit",
    "methods.weights": "engine.backbone.weights",
    "methods.workbench": "engine.workbench",
    "methods.workbench:Bill": "engine.billing:Bill",
    "methods.workbench:Worker": "engine.protocol:Backend",
    "reports.accuracy_figures": "reports.figures.accuracy",
    "reports.accuracy_tables": "reports.tables.accuracy",
    "reports.analysis_figures": "reports.figures.analyses",
    "reports.comparison_tables": "reports.tables.comparison",
    "reports.comparison_tables:LEADING": "reports.tables.table:LEADING",
    "reports.comparison_tables:cost_table": "reports.tables.cost:cost_table",
    "reports.comparison_tables:paired_table": "reports.tables.paired:paired_table",
    "reports.tables.accuracy:Family": "reports.tables.accuracy:Variants",
    "reports.tables.comparison:cost_table": "reports.tables.cost:cost_table",
    "reports.tables.comparison:paired_table": "reports.tables.paired:paired_table",
    "reports.tables.comparison:plus_ablation_table": "reports.tables.paired:plus_ablation_table",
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
    "reports.timing_table": "reports.tables.timing",
}


def _lend_names(module: ModuleType, released_as: str) -> None:
    def find(name: str) -> Any:
        if (key := f"{released_as}:{name}") not in MOVED:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        place, _, new_name = MOVED[key].partition(":")
        return getattr(import_module(f"acmap.{place}"), new_name)

    vars(module)["__getattr__"] = find


class _Alias(Loader):
    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("acmap.")
        sys.modules[module.__name__] = import_module(f"acmap.{MOVED[old]}")
        _lend_names(sys.modules[module.__name__], old)


class _InPlace(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _lend_names(module, module.__name__.removeprefix("acmap."))


class MovedNames(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "acmap":
            return None
        if old in MOVED:
            return ModuleSpec(name, _Alias())
        if any(key.startswith(f"{old}:") for key in MOVED) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _InPlace(name, str(spec.origin))
            return spec
        return None
