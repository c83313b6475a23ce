"""Images as references: pixels are read only when a batch needs them."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from acmap.datasets.decoding import decode, decode_stream
from acmap.support.files import digest


@dataclass(frozen=True, slots=True)
class FileSample:
    path: str
    digest: str
    as_papers_do: bool = False
    content: str = ""  # the file's own digest, if it is to be held to one

    def read(self) -> Image.Image:
        return decode(Path(self.path), as_papers_do=self.as_papers_do, content=self.content)


@dataclass(frozen=True, slots=True)
class PackedSample:
    """One of many square RGB images that lie end to end in a file of raw bytes."""

    path: str
    digest: str
    position: int
    side: int

    def read(self) -> Image.Image:
        length = 3 * self.side**2
        with Path(self.path).open("rb") as file:
            file.seek(self.position * length)
            return Image.frombytes("RGB", (self.side, self.side), file.read(length))


@dataclass(frozen=True, slots=True)
class EmbeddedSample:
    """One of many image files that lie end to end in a larger one."""

    path: str
    digest: str
    start: int
    length: int
    as_papers_do: bool = False

    def read(self) -> Image.Image:
        with Path(self.path).open("rb") as file:
            file.seek(self.start)
            return decode_stream(io.BytesIO(file.read(self.length)), Path(self.path), as_papers_do=self.as_papers_do)


Sample = FileSample | PackedSample | EmbeddedSample
SAMPLE_KINDS: dict[str, type[Sample]] = {kind.__name__: kind for kind in (FileSample, PackedSample, EmbeddedSample)}


class Images:
    """An ordered set of images, named by their content."""

    def __init__(self, samples: Iterable[Sample], *, is_excerpt: bool = False) -> None:
        self.samples = tuple(samples)
        self.is_excerpt = is_excerpt  # picked from another set, and so unlikely to be asked for by another run

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, positions: Iterable[int]) -> "Images":
        return Images((self.samples[position] for position in positions), is_excerpt=True)

    def __add__(self, other: "Images") -> "Images":
        return Images(self.samples + other.samples)

    def in_parts(self, most: int = 2048) -> list["Images"]:
        """Always the same sets, so that the cache knows them again."""
        if 0 < len(self) <= most:
            return [self]
        return [Images(self.samples[start : start + most]) for start in range(0, len(self), most)]

    @cached_property
    def key(self) -> str:
        return digest([sample.digest for sample in self.samples])


@dataclass(frozen=True)
class ReadAs:
    """Where a dataset's classes and split came from, and the settings that ask for just that reading."""

    classes: str = "its own arrays"
    split: str = "its own arrays"
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    """`train[c]` and `test[c]` hold the images of `classes[c]`."""

    name: str
    classes: list[str]
    train: list[list[Sample]]
    test: list[list[Sample]]
    # Whether this is the field's split of a paper dataset; None for any other data.
    standard: bool | None = None
    notes: tuple[str, ...] = ()
    copy_checked: tuple[str, ...] = ()  # of a user's copy of a built-in dataset: what was found to agree
    read_as: ReadAs = field(default_factory=ReadAs)
    domain_of: dict[Sample, str] = field(default_factory=dict)
    parts: tuple[int, ...] = ()  # of datasets in a row: the number of classes of each

    @cached_property
    def fingerprint(self) -> str:
        groups = (*self.train, *self.test)
        domains = [[self.domain_of[sample] for samples in groups for sample in samples]] if self.domain_of else []
        return digest(self.classes, [Images(samples).key for samples in groups], *domains)

    @property
    def counts(self) -> tuple[int, int, int]:
        return len(self.classes), sum(map(len, self.train)), sum(map(len, self.test))
