"""Reading class folders, inside split folders or not."""

import re
from pathlib import Path

from acmap.datasets.readers.arrangement import ByClass, Layout, in_order, match_names
from acmap.datasets.readers.layout_checks import LayoutProblem, find_layout_problem
from acmap.datasets.readers.patterns import read_by_layout
from acmap.datasets.readers.walking import entries, has_images, is_image, subfolders, walk_images
from acmap.support.errors import UserError
from acmap.support.names import composed

_TRAIN_NAME = re.compile(r"(.+[ _-])?train(?:ing)?([ _-].+)?")  # also seg_train and training_set
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")
_MAX_WRAPPERS = 16
UNUSED_FOLDERS = "Not used, being beside "


def read_layout(folder: Path) -> Layout:
    layout, problem = read_folders(folder, to_benchmark=False)
    if problem and problem.is_plain:
        raise UserError(f"{folder}: {problem.message}")
    return layout


def read_folders(folder: Path, *, to_benchmark: bool) -> tuple[Layout, LayoutProblem | None]:
    root = _unwrap(folder)
    layout = Layout(folder)
    train, partners = _split_folders(root)
    place = _undoubled(train) if train else root
    layout.train = _read_classes(place, layout.notes)
    held_out = [match_names(_read_classes(_undoubled(each), layout.notes), layout.train) for each in partners.values()]
    layout.test = held_out[0] if held_out else None
    layout.val = held_out[1] if list(partners) == ["test", "val"] else None
    pattern = _levels_above_classes(folder, root, [place, *map(_undoubled, partners.values())])
    layout.read_as = read_by_layout(pattern + "{class}")
    if train:
        used = (train, *list(partners.values())[:1])
        if unused := [other.name for other in subfolders(root) if other not in used and has_images(other)]:
            layout.notes.append(f"{UNUSED_FOLDERS}{train.name}/: {', '.join(map(composed, unused))}.")
    elif root != folder:
        layout.notes.append(f"Taking the folders in {pattern} as the classes.")
    filled = [name for name, files in layout.train.items() if files]
    only_splits = len(filled) > 1 and {name.casefold() for name in filled} <= {"train", "training", *_TEST_NAMES}
    if only_splits or not filled:
        expected = "Expected train/CLASS/*.jpg and test/CLASS/*.jpg, just CLASS/*.jpg, a table of labels, or a layout."
        return Layout(folder), LayoutProblem(f"It holds no class folders with images. {expected}", True)
    return layout, find_layout_problem(layout, place, pattern, to_benchmark=to_benchmark)


def _levels_above_classes(folder: Path, root: Path, places: list[Path]) -> str:
    """As a `layout` would write them. `places` hold the classes of each split."""
    if len(places) == 1:
        levels = list(places[0].relative_to(folder).parts)
    elif set(places) == set(_filled(root)):
        levels = [*root.relative_to(folder).parts, "{split}"]
    else:
        splits = ",".join(place.relative_to(root).as_posix() for place in places)
        levels = [*root.relative_to(folder).parts, f"{{split:{splits}}}"]
    return composed("".join(f"{level}/" for level in levels))


def _split_folders(folder: Path) -> tuple[Path | None, dict[str, Path]]:
    """The training folder and its labelled partners. Pictures of trains are a class: a split holds class folders."""
    by_name = {child.name.casefold(): child for child in subfolders(folder)}
    for name in sorted(by_name, key=len):
        if not ((match := _TRAIN_NAME.fullmatch(name)) and _class_count(train := by_name[name])):
            continue
        before, after = match[1] or "", match[2] or ""
        partners: dict[str, Path] = {}
        for word in _TEST_NAMES:
            if (partner := by_name.get(before + word + after)) and _is_labelled(partner, train):
                partners.setdefault("test" if word.startswith("test") else "val", partner)
        if partners or not (before or after or _loose_images(train)):
            return train, partners
    return None, {}


def _is_labelled(split: Path, train: Path) -> bool:
    """Unlabelled images often lie in one folder, such as test/images, for loaders that expect a class."""
    inside, classes = ({composed(c.name).casefold() for c in _filled(_undoubled(each))} for each in (split, train))
    return len(inside) > 1 or bool(inside & classes)


def _filled(folder: Path) -> list[Path]:
    return [child for child in subfolders(folder) if has_images(child)]


def _class_count(folder: Path) -> int:
    return len(_filled(folder))


def _loose_images(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if is_image(entry)]


def _unwrap(folder: Path) -> Path:
    """Step into folders that only wrap the dataset."""
    for _ in range(_MAX_WRAPPERS):
        if _split_folders(folder)[0]:
            break
        filled = _filled(folder)
        inner = [child for child in filled if _split_folders(child)[1]] or filled
        if len(inner) != 1 or (_loose_images(inner[0]) and _class_count(inner[0]) < 2):
            break
        folder = inner[0]
    return folder


def _undoubled(split: Path) -> Path:
    """Unpacking train.zip into train/ gives train/train/."""
    inner = split / split.name
    return inner if subfolders(split) == [inner] and _class_count(inner) else split


def _read_classes(folder: Path, notes: list[str]) -> ByClass:
    classes: ByClass = {}
    for child in subfolders(folder):
        files = list(walk_images(child))
        if not files and any(entries(child)):
            notes.append(f"{composed(str(child))} holds no images, so it is not a class.")
        else:
            classes.setdefault(composed(child.name), []).extend(files)
    if loose := _loose_images(folder):
        notes.append(f"{len(loose)} image(s) in no class folder are not used, such as {composed(str(loose[0]))}.")
    return in_order(classes)
