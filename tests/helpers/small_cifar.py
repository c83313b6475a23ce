"""A look-alike of CIFAR-100 with its classes, and two training images and one test image of each."""

from dataclasses import replace
from pathlib import Path

from tiny import write_dataset

from acmap.datasets import copies
from acmap.datasets.catalogue import CATALOGUE
from acmap.datasets.readers.reading import Reading
from acmap.datasets.sources import open_dataset

CLASSES = copies.CIFAR100_CLASSES.split()


def write(folder):
    return write_dataset(Path(folder).absolute(), CLASSES, train=2, test=1)


def opened(path, **reading):
    return open_dataset("cifar100", Path("data").absolute(), reading=Reading(from_copy=str(path), **reading))


def make_it_the_standard(folder, monkeypatch):
    entry = replace(CATALOGUE["cifar100"], counts=(100, 200, 100), pixels="")
    monkeypatch.setitem(CATALOGUE, "cifar100", entry)
    monkeypatch.setitem(CATALOGUE, "cifar100", replace(entry, pixels=copies.pixels_digest(opened(folder))))
