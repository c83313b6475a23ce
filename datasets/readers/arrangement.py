"""What every reader gives: which image belongs to which split and class."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from acmap.datasets.images import ReadAs
from acmap.datasets.readers.names import SplitName, split_named, splits_named
from acmap.support.names import composed, some_of


class Embedded(NamedTuple):
    """An image inside a Parquet file."""

    file: Path
    column: str
    row: int


Source = Path | Embedded
ByClass = dict[str, list[Source]]
Entry = tuple[str, str, Source]  # its split as the data spells it, its class, and the image


@dataclass
class Layout:
    """Images by class name. `test` is None where there is no split, and `val` unless it stands beside `test`."""

    root: Path
    train: ByClass = field(default_factory=dict)
    test: ByClass | None = None
    notes: list[str] = field(default_factory=list)
    val: ByClass | None = None
    tables: list[Path] = field(default_factory=list)  # that it was read from
    read_as: ReadAs = field(default_factory=ReadAs)
    domain_of: dict[Source, str] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Path, entries: Iterable[Entry], notes: list[str]) -> "Layout":
        """A split's name that `split_named` does not know is taken for training, so a reader must refuse it first."""
        splits: dict[SplitName, ByClass] = {}
        entries = list(entries)
        meanings = splits_named({mark for mark, _, _ in entries})
        for mark, label, source in entries:
            splits.setdefault(meanings[mark], {}).setdefault(composed(label), []).append(source)
        if "train" not in splits and len(splits) == 1:  # A lone split is all the data that there is.
            splits = {"train": splits.popitem()[1]}
        train = in_order(splits.pop("train", {}))
        held_out = {name: match_names(in_order(classes), train) for name, classes in splits.items()}
        test, val = held_out.get("test"), held_out.get("val")
        if test is None:  # The validation images are then the test images.
            test, val = val, None
        return cls(root, train, test, [*notes, *_about_held_out(meanings)], val)

    @property
    def entries(self) -> list[Entry]:
        splits: dict[SplitName, ByClass | None] = {"train": self.train, "test": self.test, "val": self.val}
        return [
            (split, label, each) for split, by in splits.items() for label, all_ in (by or {}).items() for each in all_
        ]

    def show(self, source: Source) -> str:
        if isinstance(source, Embedded):
            return f"{source.file.name}, row {source.row + 1}"
        return composed(str(source.relative_to(self.root) if source.is_relative_to(self.root) else source))


def _about_held_out(meanings: dict[str, SplitName]) -> Iterator[str]:
    """Say where names that differ are taken for one split, or where one has not its usual meaning."""
    for split, purpose in (("test", "test"), ("val", "validation")):
        marks = sorted(mark for mark, meaning in meanings.items() if meaning == split)
        spellings = {"".join(filter(str.isalpha, mark.casefold())) for mark in marks}
        if len(spellings) > 1 or any(split_named(mark) != split for mark in marks):
            yield f"The {purpose} images are those of: {some_of(marks)}."


def in_order(classes: ByClass) -> ByClass:
    """The order must survive a change of letter case, file type or Unicode form."""

    def place(source: Source) -> tuple[str, str | int]:
        if isinstance(source, Embedded):
            return str(source.file), source.row
        return composed(source.stem).casefold(), composed(str(source)).casefold()

    return {name: sorted(sources, key=place) for name, sources in sorted(classes.items())}


def match_names(test: ByClass, train: ByClass) -> ByClass:
    """Let `test/Cat` stand for `train/cat`, where that is not ambiguous."""
    spellings: dict[str, list[str]] = {}
    for name in train:
        spellings.setdefault(name.casefold(), []).append(name)
    matched: ByClass = {}
    for name, files in test.items():
        candidates = spellings.get(name.casefold(), [])
        matched.setdefault(candidates[0] if len(candidates) == 1 else name, []).extend(files)
    return matched
