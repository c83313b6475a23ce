"""CIFAR-100 and digits, which come as arrays. They are repacked once, so that single images can be read."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acmap.datasets.catalogue import DIGITS
from acmap.datasets.images import Dataset, PackedSample, Sample
from acmap.datasets.sampling import fixed_partition
from acmap.support.errors import UserError, describe
from acmap.support.files import Memo, cache_home, digest, file_digest, remembered_digest, replacing, writing_in

_CIFAR_MD5 = {"train": "16019d7e3df5f24257cddd939b257f8d", "test": "f0ef6b0ae62326f3e7ffdfab6717acfc"}
_DIGITS_TEST_PER_CLASS = 60
Arrays = tuple[NDArray[np.uint8], list[int]]


def load_digits() -> Dataset:
    """scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak, CC BY 4.0)."""

    def arrays() -> Arrays:
        import sklearn.datasets

        digits = sklearn.datasets.load_digits()
        grey = (digits.images * 255 / 16).round().astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=3), digits.target.tolist()

    parts = [fixed_partition(samples, _DIGITS_TEST_PER_CLASS) for samples in _pack(DIGITS, 10, arrays)]
    return Dataset(DIGITS, list("0123456789"), [part[1] for part in parts], [part[0] for part in parts])


def find_cifar(folder: Path) -> Path | None:
    """The folder that holds CIFAR-100's three pickles, if this is that download."""
    places = (folder, folder / "cifar-100-python")
    return next((place for place in places if all((place / n).is_file() for n in ("meta", "train", "test"))), None)


def load_cifar(folder: Path, name: str, *, with_test: bool = True) -> Dataset:
    classes = list(_unpickle(folder / "meta", "fine_label_names")[0])
    checksums = {split: remembered_digest(folder / split, "md5") for split in ["train", "test"][: 1 + with_test]}

    def split_samples(split: str) -> list[list[Sample]]:
        def arrays() -> Arrays:
            rows, labels = _unpickle(folder / split, "data", "fine_labels")
            return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), [int(label) for label in labels]

        return _pack(checksums[split], len(classes), arrays)

    test = split_samples("test") if with_test else [[] for _ in classes]
    return Dataset(name, classes, split_samples("train"), test, standard=checksums.items() <= _CIFAR_MD5.items())


def _pack(source: str, classes: int, arrays: Callable[[], Arrays]) -> list[list[Sample]]:
    path, memo = cache_home() / "packed" / f"{digest(source)}.rgb", Memo("packed", source)
    index = memo.read()
    if not (index and path.is_file() and remembered_digest(path) == index["digest"]):
        pixels, labels = arrays()
        with writing_in(path.parent, "XDG_CACHE_HOME"), replacing(path) as temporary:
            pixels.tofile(temporary)
        index = {"labels": labels, "side": pixels.shape[1], "digest": file_digest(path)}
        memo.write(index)
    by_class: list[list[Sample]] = [[] for _ in range(classes)]
    location, content = str(path), index["digest"][:20]
    for position, label in enumerate(index["labels"]):
        by_class[label].append(PackedSample(location, f"{content}:{position}", position, index["side"]))
    return by_class


class _ArrayUnpickler(pickle.Unpickler):
    """Builds numpy arrays and plain values only, so that a file with another checksum cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy.core.multiarray", "_reconstruct"),
            ("numpy.core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }
        if (module.replace("._core", ".core"), name) not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)


def _unpickle(path: Path, *keys: str) -> list[Any]:
    try:
        with path.open("rb") as file:
            content = _ArrayUnpickler(file, encoding="latin1").load()
        return [content[key] for key in keys]
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise UserError(f"{path} is not a CIFAR-100 file ({describe(error)}). Remove it and fetch again.") from None
