"""A user's copy of a built-in dataset, as folders or tables: checked as far as can be, and put in one order."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import metadata

from acmap.datasets.catalogue import CATALOGUE, BuiltInDataset
from acmap.datasets.images import Dataset, Images, PackedSample, Sample
from acmap.support.errors import UserError
from acmap.support.files import Memo, digest
from acmap.support.names import squash
from acmap.support.terminal import progress_bars

ByName = dict[str, list[Sample]]
CIFAR100_CLASSES = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can castle
    caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin elephant
    flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree
    motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate
    poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake spider
    squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor train trout tulip turtle
    wardrobe whale willow_tree wolf woman worm
"""
_MISSPELT = {"cra": "crab"}  # in Hugging Face's CIFAR-100


def as_copy(entry: BuiltInDataset, train: ByName, test: ByName | None, where: str) -> Dataset:
    """Any two copies with the same pixels give the same dataset, whatever their files' names, order and format."""
    try:
        if test is None:
            raise UserError("it has no test split of its own")
        names = _standard_names(entry, list(train))
        found = Dataset(entry.name, list(names), [train[own] for own in names], [test.get(own, []) for own in names])
        _require_counts(entry, found)
        copy = Dataset(entry.name, list(names.values()), _by_pixels(found.train), _by_pixels(found.test), standard=True)
        if entry.pixels and pixels_digest(copy) != entry.pixels:
            raise UserError("its pixels differ, as they do after resizing, saving as JPEG or moving an image")
    except UserError as error:
        raise UserError(f"{where} is not a copy of {entry.title}: {error}.") from None
    checked = ["counts", *(["classes"] if _known_classes(entry, copy.classes) else [])]
    return replace(copy, copy_checked=(*checked, "pixels") if entry.pixels else tuple(checked))


def pixels_digest(copy: Dataset) -> str:
    return digest([Images(samples).key for samples in (*copy.train, *copy.test)])


def built_in_with(classes: list[str]) -> BuiltInDataset | None:
    """The built-in dataset that has just these classes."""
    for entry in CATALOGUE.values():
        known = _known_classes(entry, classes) if len(classes) == entry.counts[0] else []
        if set(map(_key, classes)) == set(map(_key, known)):
            return entry
    return None


def _known_classes(entry: BuiltInDataset, found: list[str]) -> list[str]:
    """In the dataset's order. Empty where they are not known."""
    if entry.name == "cifar100":
        return CIFAR100_CLASSES.split()
    if entry.name == "vtab":
        return [str(number) for number in range(10, 60)]
    if entry.name == "cub":  # Its folders are numbered, as in 001.Black_footed_Albatross.
        by_number = {name[:4]: name for name in found}
        return [by_number.get(f"{number:03}.", f"{number:03}.NAME") for number in range(1, 201)]
    if entry.name in ("imagenet-r", "imagenet-a"):
        listed = f"timm/data/_info/{entry.name.replace('-', '_')}_synsets.txt"
        return sorted(metadata.distribution("timm").locate_file(listed).read_text().split())
    return []


def _key(name: str) -> str:
    return squash(_MISSPELT.get(name, name))


def _standard_names(entry: BuiltInDataset, found: list[str]) -> dict[str, str]:
    """The dataset's name for each of the copy's classes, in the dataset's order."""
    if len(found) != entry.counts[0]:
        raise UserError(f"it has {len(found)} classes, not {entry.counts[0]}")
    if not (known := _known_classes(entry, found)):
        return {name: name for name in found}
    if entry.pixels and all(map(str.isdecimal, found)):  # The pixels will show whether the numbers are the labels.
        return dict(zip(sorted(found, key=int), known, strict=True))
    own = {_key(name): name for name in found}
    if missing := [name for name in known if _key(name) not in own]:
        extra = [name for name in found if _key(name) not in set(map(_key, known))]
        raise UserError(f"it lacks the class {missing[0]!r}" + (f", and has {extra[0]!r}" if extra else ""))
    return {own[_key(name)]: name for name in known}


def _require_counts(entry: BuiltInDataset, copy: Dataset) -> None:
    splits = zip(("training", "test"), (copy.train, copy.test), entry.counts[1:], strict=True)
    for split, classes, expected in splits:
        if (images := sum(map(len, classes))) != expected:
            sizes = dict(zip(copy.classes, map(len, classes), strict=True))
            odd = (min if images < expected else max)(sizes, key=sizes.__getitem__)
            raise UserError(f"it has {images:,} {split} images, not {expected:,} (class {odd!r} has {sizes[odd]:,})")


def _by_pixels(classes: list[list[Sample]]) -> list[list[Sample]]:
    """Each image is read as the papers read it, and is named and sorted by its pixels."""
    classes = [[_as_papers_do(sample) for sample in samples] for samples in classes]
    names = _pixel_digests(Images(sample for samples in classes for sample in samples))
    renamed = ([replace(sample, digest=names[sample.digest]) for sample in samples] for samples in classes)
    return [sorted(samples, key=lambda sample: sample.digest) for samples in renamed]


def _as_papers_do(sample: Sample) -> Sample:
    return sample if isinstance(sample, PackedSample) else replace(sample, as_papers_do=True)


def _pixel_digests(images: Images) -> dict[str, str]:
    """By the digest of each image's file."""
    memo = Memo("pixel digests", images.key)
    if not (known := memo.read()):
        with ThreadPoolExecutor(4) as pool, progress_bars() as bars:
            digests: Iterable[str] = pool.map(_pixel_digest, images.samples)
            digests = bars.track(digests, len(images), description="Checking pixels")
            known = {sample.digest: each for sample, each in zip(images.samples, digests, strict=True)}
        memo.write(known)
    return known


def _pixel_digest(sample: Sample) -> str:
    picture = sample.read()
    return hashlib.sha256(str(picture.size).encode() + picture.tobytes()).hexdigest()[:20]
