"""Working out a folder's splits and classes."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from acmap.datasets.readers.walking import entries, has_images, is_image, subfolders, walk_images
from acmap.support.errors import UserError
from acmap.support.names import composed

_TRAIN_NAME = re.compile(r"(.+[ _-])?train(?:ing)?([ _-].+)?")  # also seg_train and training_set
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")
_MAX_WRAPPERS = 16


@dataclass
class Layout:
    """Image files by class name. `test` is None where the folder has no split."""

    root: Path
    train: dict[str, list[Path]] = field(default_factory=dict)
    test: dict[str, list[Path]] | None = None
    notes: list[str] = field(default_factory=list)


def read_layout(folder: Path) -> Layout:
    root = _unwrap(folder)
    layout = Layout(root)
    train, test = _split_folders(root)
    layout.train = _read_classes(_undoubled(train) if train else root, layout.notes)
    if train and test:
        layout.test = _match_names(_read_classes(_undoubled(test), layout.notes), layout.train)
    if train:
        unused = [other.name for other in subfolders(root) if other not in (train, test) and has_images(other)]
        if unused:
            layout.notes.append(f"Not used, being beside {train.name}/: {', '.join(map(composed, unused))}.")
    elif root != folder:
        layout.notes.append(f"Taking the folders in {composed(str(root.relative_to(folder)))}/ as the classes.")
    names = {name.casefold() for name in layout.train}
    only_splits = len(names) > 1 and names <= {"train", "training", *_TEST_NAMES}
    if only_splits or not any(layout.train.values()):
        raise UserError(
            f"{folder} holds no class folders with images. "
            "Expected train/CLASS/*.jpg and test/CLASS/*.jpg, or just CLASS/*.jpg."
        )
    return layout


def _split_folders(folder: Path) -> tuple[Path | None, Path | None]:
    """The training and test folders. A folder of pictures of trains is a class: a split holds class folders."""
    by_name = {child.name.casefold(): child for child in subfolders(folder)}
    for name in sorted(by_name, key=len):
        if not ((match := _TRAIN_NAME.fullmatch(name)) and _class_count(train := by_name[name])):
            continue
        before, after = match[1] or "", match[2] or ""
        partners = [by_name[key] for word in _TEST_NAMES if (key := before + word + after) in by_name]
        test = next((partner for partner in partners if _class_count(partner)), None)
        if test or not (before or after or _loose_images(train)):
            return train, test
    return None, None


def _class_count(folder: Path) -> int:
    return sum(has_images(child) for child in subfolders(folder))


def _loose_images(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if is_image(entry)]


def _unwrap(folder: Path) -> Path:
    """Step into folders that only wrap the dataset."""
    for _ in range(_MAX_WRAPPERS):
        if _split_folders(folder)[0]:
            break
        filled = [child for child in subfolders(folder) if has_images(child)]
        inner = [child for child in filled if _split_folders(child)[1]] or filled
        if len(inner) != 1 or (_loose_images(inner[0]) and _class_count(inner[0]) < 2):
            break
        folder = inner[0]
    return folder


def _undoubled(split: Path) -> Path:
    """Unpacking train.zip into train/ gives train/train/."""
    inner = split / split.name
    return inner if subfolders(split) == [inner] and _class_count(inner) else split


def _read_classes(folder: Path, notes: list[str]) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    for child in subfolders(folder):
        files = list(walk_images(child))
        if not files and any(entries(child)):
            notes.append(f"{composed(str(child))} holds no images, so it is not a class.")
        else:
            classes.setdefault(composed(child.name), []).extend(files)
    if loose := _loose_images(folder):
        notes.append(f"{len(loose)} image(s) in no class folder are not used, such as {composed(str(loose[0]))}.")
    # The order must survive a change of letter case, file type or Unicode form.
    return {
        name: sorted(files, key=lambda file: (composed(file.stem).casefold(), composed(str(file)).casefold()))
        for name, files in sorted(classes.items())
    }


def _match_names(test: dict[str, list[Path]], train: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """Let `test/Cat` stand for `train/cat`, where that is not ambiguous."""
    spellings: dict[str, list[str]] = {}
    for name in train:
        spellings.setdefault(name.casefold(), []).append(name)
    matched: dict[str, list[Path]] = {}
    for name, files in test.items():
        candidates = spellings.get(name.casefold(), [])
        matched.setdefault(candidates[0] if len(candidates) == 1 else name, []).extend(files)
    return matched
