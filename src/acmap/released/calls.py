"""Functions that a release had and that acmap itself no longer calls."""

from pathlib import Path

from acmap.datasets.readers.image_index import ImageIndex
from acmap.datasets.readers.label_tables import LabelTable, read_label_table
from acmap.datasets.readers.reading import Reading


def read_table(file: Path, index: ImageIndex, label_column: str | None) -> LabelTable:
    return read_label_table(file, index, Reading(label_column=label_column))


DOUBTFUL_CAPTION = "ACMap (L=0)"
DOUBT = "† The published L=0 row equals the published row without CM in all four figures, so it may be that run."
