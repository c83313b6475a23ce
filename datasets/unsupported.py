"""Refusing, by name, the forms of data that acmap does not read."""

from itertools import islice
from pathlib import Path

from acmap.support.errors import UserError

_PICKLED = "Read it with torchvision.datasets.{}, and save each image"
_FORMATS = {
    "data_batch_*": ("the CIFAR-10 archive", _PICKLED.format("CIFAR10")),
    "*-ubyte*": ("MNIST's IDX format", _PICKLED.format("MNIST")),
    "*.np[yz]": ("NumPy arrays (.npz or .npy)", "Load them with numpy.load, and save each with PIL.Image.fromarray"),
    "*.h5": ("HDF5 arrays", "Read them with h5py, and save each image"),
    "*.hdf5": ("HDF5 arrays", "Read them with h5py, and save each image"),
    "*.mat": ("MATLAB arrays", "Read them with scipy.io.loadmat, and save each image"),
    "*.arrow": ("Hugging Face's Arrow files", "Write them with Dataset.to_parquet, or save each image"),
    "*.tfrecord*": ("TFRecords", "Read them with TensorFlow, and save each image"),
    "*.mdb": ("an LMDB database", "Read it with lmdb, and save each image"),
    "*.pkl": ("pickles", "If you trust them, load them and save each image"),
    "*.rar": ("a RAR archive", "Unpack it, so that each image lies"),
    "*.7z": ("a 7z archive", "Unpack it, so that each image lies"),
}


def refuse_unsupported_format(path: Path) -> None:
    files = list(islice(path.rglob("*"), 10_000)) if path.is_dir() else [path]
    for pattern, (name, way) in _FORMATS.items():
        if any(file.match(pattern) for file in files):
            raise UserError(
                f"{path} holds {name}, which acmap does not read. To convert it: "
                f"{way} as train/CLASS/NAME.png or test/CLASS/NAME.png."
            )
