"""Results as Python sees them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acmap.benchmarks.execution.status import Outcome
from acmap.benchmarks.jobs import Item
from acmap.benchmarks.output import Folder
from acmap.benchmarks.results import Result
from acmap.reports.collect import Collection, collect
from acmap.support.arguments import checked_arguments
from acmap.support.terminal import log

if TYPE_CHECKING:
    import pandas as pd

_FIRST_COLUMNS = ["method", "dataset", "split", "seed", "average", "final"]


class Results:
    """The finished runs of some output folders, or of one sweep. Of a method that was edited, the latest code's."""

    def __init__(
        self,
        folders: Sequence[Folder],
        planned: Sequence[Item] | None = None,
        outcome: Outcome | None = None,
        *,
        all_versions: bool = False,
    ) -> None:
        self.folders, self.planned, self.outcome = list(folders), planned, outcome or Outcome()
        self._all_versions = all_versions or planned is not None

    @cached_property
    def _collection(self) -> Collection:
        only = None if self.planned is None else {item.id for item in self.planned}
        collection = collect(self.folders, all_versions=self._all_versions, only=only)
        for problem in collection.damaged:
            log.warning("Left out: %s", problem)
        if collection.older:
            log.warning("%s", collection.about_older.replace("--all-versions", "all_versions=True"))
        return collection

    @property
    def runs(self) -> list[Result]:
        return sorted(self._collection.results, key=lambda run: (run.dataset.name, run.split, run.label, run.seed))

    @property
    def missing(self) -> dict[str, str]:
        """What was planned and has no result, by title, with the cause if it failed."""
        return {gap.item.title: gap.cause for gap in self._collection.gaps}

    def __iter__(self) -> Iterator[Result]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self._collection.results)

    def __repr__(self) -> str:
        return f"<Results: {len(self)} run(s), {len(self.missing)} missing>"

    def to_frame(self) -> "pd.DataFrame":
        """A row for each run, and a column for each setting."""
        import pandas as pd

        runs = self.runs
        own = {key for run in runs for key in run.method.settings}
        return pd.DataFrame([_row(run, own) for run in runs], columns=None if runs else _FIRST_COLUMNS)

    @checked_arguments
    def report(
        self,
        out: str | PathLike[str] | None = None,
        *,
        rows: str | Sequence[str] = (),
        columns: str | Sequence[str] = (),
        reference: str | None = None,
        published: str | PathLike[str] | None = None,
    ) -> Path:
        """Write the tables, figures and page, as `acmap report` does, and give the page's path."""
        from acmap.reports.build import write_report
        from acmap.reports.choices import Choices

        rows, columns = ([names] if isinstance(names, str) else names for names in (rows, columns))
        choices = Choices(rows, columns, reference, Path(published).expanduser() if published else None)
        return write_report(self._collection, Path(out).expanduser() if out else self.folders[0].report, choices).page


def _row(run: Result, methods_keys: set[str]) -> dict[str, Any]:
    row = {
        **dict(
            zip(
                _FIRST_COLUMNS,
                (run.method.name, run.dataset.name, run.split, run.seed, run.average, run.final),
                strict=True,
            )
        ),
        "label": run.label,
        "backbone": run.backbone.label or run.backbone.name,
        "forgetting": run.forgetting,
        "backward_transfer": run.backward_transfer,
        "fall": run.fall,
        "harmonic_mean": run.harmonic_mean,
        **{f"accuracy_{name}": value for name, value in run.groups.items()},
        "train_seconds": sum(task.train_seconds for task in run.tasks),
        "image_passes": run.image_passes or None,
        "trained_parameters": run.trained_parameters,
        "stored_bytes": run.stored_bytes,
        "keeps_images": run.method.keeps_images,
        "hardware": run.environment.hardware,
        "precision_used": run.environment.precision,
        "code": run.method.code,
        "id": run.id,
    }
    settings = run.method.settings | run.method.implied
    row |= {f"settings.{key}" if key in row else key: value for key, value in settings.items()}
    protocol = {"evaluate_on": "test", **run.protocol}
    return row | {f"protocol.{key}" if key in methods_keys else key: value for key, value in protocol.items()}
