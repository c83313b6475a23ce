"""Working out a folder's splits and classes."""

from dataclasses import dataclass, field
from pathlib import Path

from acmap.datasets.walking import entries, has_images, is_image, subfolders, walk_images
from acmap.support.errors import UserError
from acmap.support.names import composed

_TRAIN_NAMES = ("train", "training")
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
    layout.train = _read_classes(train or root, layout.notes)
    if train and test:
        layout.test = _match_names(_read_classes(test, layout.notes), layout.train)
    if train:
        unused = [other.name for other in subfolders(root) if other not in (train, test) and has_images(other)]
        if unused:
            layout.notes.append(f"Not used, being beside {train.name}/: {', '.join(map(composed, unused))}.")
    if not any(layout.train.values()):
        raise UserError(
            f"{folder} holds no class folders with images. "
            "Expected train/CLASS/*.jpg and test/CLASS/*.jpg, or just CLASS/*.jpg."
        )
    return layout


def _split_folders(folder: Path) -> tuple[Path | None, Path | None]:
    by_name = {child.name.casefold(): child for child in subfolders(folder)}
    train = next((by_name[name] for name in _TRAIN_NAMES if name in by_name), None)
    test = next((by_name[name] for name in _TEST_NAMES if name in by_name), None)
    # A folder of pictures of trains is a class: a split holds class folders.
    if train is None or not any(has_images(child) for child in subfolders(train)):
        return None, None
    if test is None and _loose_images(train):
        return None, None
    return train, test


def _loose_images(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if is_image(entry)]


def _unwrap(folder: Path) -> Path:
    """Step into folders that only wrap the dataset."""
    for _ in range(_MAX_WRAPPERS):
        filled = [child for child in subfolders(folder) if has_images(child)]
        if _split_folders(folder)[0] or len(filled) != 1:
            break
        inner = filled[0]
        inner_classes = sum(has_images(child) for child in subfolders(inner))
        if _loose_images(inner) and inner_classes < 2:
            break
        folder = inner
    return folder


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
