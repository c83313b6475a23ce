"""What the names of folders and files say about their contents."""

import re
from collections.abc import Iterable
from typing import Literal

SplitName = Literal["train", "val", "test"]
_SPLITS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout", "heldout", "testset"), "test"),
}
_MASKS = {"annotation", "mask", "label", "segmentation", "segmentationclass", "trimap", "gt", "groundtruth", "seg"}
_PICTURES = {"image", "img", "jpegimage", "jpg", "jpeg"}
_SHARDS = {"part", "shard", "batch", "chunk", "fold", "split", "vol", "volume", "archive", "subset", *_PICTURES}


def words(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|[^\W\d_a-zA-Z]+", name)]


def split_named(name: str) -> SplitName | None:
    """`cars_train` and `train-00000-of-00004` name the training split. `train_test_split` names none."""
    named = {_SPLITS[word] for word in words(name) if word in _SPLITS}
    return "train" if named == {"train", "val"} else named.pop() if len(named) == 1 else None


def splits_named(marks: Iterable[str]) -> dict[str, SplitName]:
    """Beside a `test`, an `eval` or `holdout` is for validation."""
    splits = {mark: split_named(mark) or "train" for mark in marks}
    tests = {mark for mark, split in splits.items() if split == "test" and "test" in mark.casefold()}
    return {mark: "val" if split == "test" and tests and mark not in tests else split for mark, split in splits.items()}


def held_out_words(name: str) -> set[str]:
    return {word for word in words(name) if _SPLITS.get(word) in ("val", "test")}


def mentions_split(name: str) -> bool:
    return any(word in _SPLITS for word in words(name))


def besides_split(name: str) -> list[str]:
    return [word for word in words(name) if word not in _SPLITS]


def means_masks(name: str) -> bool:
    return "".join(words(name)).removesuffix("s") in _MASKS


def means_pictures(name: str) -> bool:
    return "".join(words(name)).removesuffix("s") in _PICTURES


def means_shard(name: str) -> bool:
    *before, last = words(name) or [""]
    return last.isdecimal() and bool(before) and before[-1].removesuffix("s") in _SHARDS
