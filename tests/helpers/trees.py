"""Datasets as people have them, made of generated pictures."""

import io
from itertools import count
from pathlib import Path

from pyarrow import Table, parquet
from tiny import picture

from acmap.datasets.readers.reading import Reading
from acmap.datasets.sources import open_dataset

KINDS = ["ant", "bee", "cod", "doe"]
_serial = count()


def put(path, label=0):
    """No two calls give the same picture."""
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    picture(label, next(_serial)).save(path, "PNG")
    return path


def tree(pattern, images):
    """`images` of each kind, at paths such as "data/{kind}/{n}.png". `serial` counts through all of them."""
    rows = [(label, kind, n) for n in range(images) for label, kind in enumerate(KINDS)]
    return [(put(pattern.format(kind=k, n=n, serial=serial), label), k) for serial, (label, k, n) in enumerate(rows)]


def lines(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{row}\n" for row in rows), encoding="utf-8")


def write_parquet(path, images, metadata=None):
    rows = []
    for number in range(images):
        picture(number % 4, next(_serial)).save(buffer := io.BytesIO(), "PNG")
        rows.append({"img": {"bytes": buffer.getvalue(), "path": None}, "fine_label": number % 4})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(Table.from_pylist(rows).replace_schema_metadata(metadata), path)


def opened(path, **reading):
    return open_dataset(str(Path(path).absolute()), Path("unpacked").absolute(), reading=Reading(**reading))


def files_of(dataset, split):
    return {
        name: {Path(s.path) for s in each} for name, each in zip(dataset.classes, getattr(dataset, split), strict=True)
    }


def by_kind(rows):
    return {kind: {path.absolute() for path, its in rows if its == kind} for kind in KINDS}
