"""Getting a suite's data and weights, or stand-ins for them in a dry run."""

from dataclasses import dataclass, field
from pathlib import Path

from acmap.datasets.catalogue import CATALOGUE
from acmap.datasets.images import Dataset
from acmap.datasets.sources import is_present, open_dataset, placeholder
from acmap.engine.backbone.weights import Weights, find_weights, weights_at_hand
from acmap.support.errors import UserError
from acmap.support.terminal import log

DatasetKey = tuple[str, bool]  # a source, and whether its bad images are skipped


@dataclass
class Inputs:
    weights: Weights
    datasets: dict[DatasetKey, Dataset]
    missing: list[str] = field(default_factory=list)


def gather(backbone: str, wanted: list[DatasetKey], data: Path, *, download: bool) -> Inputs:
    """What is here is checked before anything is downloaded."""
    absent = [key for key in wanted if not is_present(key[0], data)]
    datasets = _open_all([key for key in wanted if key not in absent], data)
    if download:
        return Inputs(find_weights(backbone), datasets | _open_all(absent, data))
    missing = []
    for source in dict.fromkeys(source for source, _ in absent):
        entry = CATALOGUE[source]
        action = "to unpack" if (data / entry.archive).exists() else "to download"
        missing.append(f"{entry.title}, {action} as {data / entry.archive}")
    weights = weights_at_hand(backbone)
    if weights is None:
        missing.append(f"the weights of {backbone}, to download")
        weights = Weights(name=backbone, path=Path(), config={}, fingerprint=backbone)
    return Inputs(weights, datasets | {key: placeholder(CATALOGUE[key[0]]) for key in absent}, missing)


def _open_all(keys: list[DatasetKey], data: Path) -> dict[DatasetKey, Dataset]:
    """One error names every dataset that needs the user's hand."""
    datasets, problems = {}, []
    for source, skip in keys:
        try:
            dataset = datasets[source, skip] = open_dataset(source, data, skip_bad_images=skip)
        except UserError as error:
            problems.append(str(error))
            continue
        for note in dataset.notes:
            log.warning("%s: %s", dataset.name, note)
    if problems:
        raise UserError("\n".join(problems))
    return datasets
