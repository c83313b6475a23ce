"""Settings and stored fields that came after the first release.

At the value that it had in effect until then, such a field is neither stored nor part of a run's name. So released
runs keep their names, and released files read back as they were written.
"""

import inspect
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

# By the class that declares them, below `acmap`. A value has the field's own type: () for a tuple.
EARLIER_VALUES: dict[str, dict[str, Any]] = {
    "benchmarks.jobs:Item": {"forced": False},
    "benchmarks.jobs:Job": {"folder": ""},
    "benchmarks.jobs:Setup": {"reading": {}},
    "benchmarks.results:BackboneInfo": {"label": ""},
    "benchmarks.results:DatasetInfo": {"copy_checked": [], "read_as": {}},
    "benchmarks.results:Environment": {"kernels": "", "notes": []},
    "benchmarks.results:MethodInfo": {
        "version": 1,
        "file": "",
        "changed": {},
        "implied": {},
        "passes": "",
        "keeps_images": False,
        "source": "",
        "edited": [],
        "runs_again": False,
        "departures": "",
    },
    "benchmarks.results:Result": {
        "per_class": [],
        "confusions": [],
        "warnings": [],
        "stored_bytes": None,
        "kept_images": 0,
        "groups": {},
    },
    "benchmarks.results:Run": {"planned_at": 0, "note": "", "trials": []},
    "benchmarks.results:TaskResult": {"losses": [], "logged": {}, "trained_parameters": None},
    "benchmarks.results:Trial": {"swept_at": 0},
    "datasets.readers.reading:Reading": {
        "from_copy": None,
        "layout": None,
        "labels": None,
        "label_column": None,
        "split_column": None,
        "test_values": None,
        "val_values": None,
        "domain_column": None,
        "test_domains": None,
        "test_share": 0.2,
        "evaluate_on": "test",
        "val_share": 0.2,
    },
    "datasets.tasks:Selection": {
        "class_order": None,
        "shots": None,
        "shots_by_seed": False,
        "imbalance": None,
        "imbalance_order": "ordered",
        "domain_order": None,
        "allow_missing_classes": False,
    },
    "engine.settings:Machine": {"kernels": "auto", "pixels_gb": None, "jobs_per_device": 1, "tensorboard": False},
    "methods.bank:ACMapBank.Settings": {
        "chance_margin": 0,
        "members": "acmap",
        "plus_lr": 0.001,
        "new_member_from": "nothing",
        "route_after": None,
    },
    "methods.ease:EASE.Settings": {"head": "cosine"},
}


@dataclass(frozen=True)
class Added:
    """Does the same for a field of a class outside acmap: `Annotated[int, Added(was=0)]`."""

    was: Any = None


@cache
def added_fields(kind: type[BaseModel]) -> dict[str, Any]:
    """Each with its earlier value."""
    added = {}
    for name, field in kind.model_fields.items():
        owner = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
        listed = EARLIER_VALUES.get(f"{owner.__module__.removeprefix('acmap.')}:{owner.__qualname__}", {})
        if name in listed:
            added[name] = listed[name]
        for mark in field.metadata:
            if isinstance(mark, Added):
                added[name] = mark.was
    return added


class BackwardCompatible(BaseModel):
    @model_serializer(mode="wrap")
    def _as_released(self, dump: SerializerFunctionWrapHandler) -> Any:
        unchanged = {name for name, was in added_fields(type(self)).items() if getattr(self, name) == was}
        return {name: value for name, value in dump(self).items() if name not in unchanged}
