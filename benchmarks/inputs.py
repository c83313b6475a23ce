"""Getting a suite's data and weights, or stand-ins for them in a dry run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from acmap.datasets.images import Dataset
from acmap.datasets.readers.reading import Reading
from acmap.datasets.sources import absent_entries, is_present, open_dataset, stand_in
from acmap.datasets.splits import parse_split
from acmap.datasets.tasks import Selection, make_tasks
from acmap.engine.backbone.weights import Weights, find_weights, weights_at_hand
from acmap.support.errors import UserError
from acmap.support.terminal import log

DatasetKey = tuple[str, Reading]


@dataclass
class DataAndWeights:
    weights: Weights  # of the first backbone
    datasets: dict[DatasetKey, Dataset]
    missing: list[str] = field(default_factory=list)
    backbones: dict[str, Weights] = field(default_factory=dict)  # by the name that was given
    _task_counts: dict[object, int] = field(default_factory=dict, init=False)

    def task_count(self, key: DatasetKey, split: str, selection: Selection) -> int:
        """It refuses a scenario that does not fit the data. No seed changes either."""
        if (key, split, selection) not in self._task_counts:
            self._task_counts[key, split, selection] = len(
                make_tasks(self.datasets[key], parse_split(split), 0, selection)
            )
        return self._task_counts[key, split, selection]


def gather(
    backbone: str | Sequence[str], wanted: Sequence[tuple[str, Reading | bool]], data: Path, *, download: bool
) -> DataAndWeights:
    """What is here is checked before anything is downloaded. A bare flag in place of a reading skips bad images."""
    keys = [(source, Reading(skip_bad_images=how) if isinstance(how, bool) else how) for source, how in wanted]
    names = [backbone] if isinstance(backbone, str) else backbone
    absent = [key for key in keys if not (key[1].from_copy or is_present(key[0], data))]
    datasets = _open_all([key for key in keys if key not in absent], data)
    if download:
        backbones = {name: find_weights(name) for name in names}
        return DataAndWeights(backbones[names[0]], datasets | _open_all(absent, data), [], backbones)
    missing, backbones = [], {}
    for entry in dict.fromkeys(entry for source, _ in absent for entry in absent_entries(source, data)):
        action = "to unpack" if (data / entry.archive).exists() else "to download"
        missing.append(f"{entry.title}, {action} as {data / entry.archive}")
    for name in names:
        if (weights := weights_at_hand(name)) is None:
            missing.append(f"the weights of {name}, to download")
        backbones[name] = weights or Weights(name=name, path=Path(), config={}, fingerprint=name)
    datasets |= {(source, reading): stand_in(source, data, reading) for source, reading in absent}
    return DataAndWeights(backbones[names[0]], datasets, missing, backbones)


def _open_all(keys: list[DatasetKey], data: Path) -> dict[DatasetKey, Dataset]:
    """One error names every dataset that needs the user's hand."""
    datasets, problems = {}, []
    for source, reading in keys:
        try:
            dataset = datasets[source, reading] = open_dataset(source, data, reading=reading)
        except UserError as error:
            problems.append(str(error))
            continue
        for note in dataset.notes:
            log.warning("%s: %s", dataset.name, note)
    if problems:
        raise UserError("\n".join(problems))
    return datasets
