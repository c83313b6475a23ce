"""Telling when the folders that were taken for classes are something else."""

from collections import Counter
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from acmap.datasets.readers import names
from acmap.datasets.readers.arrangement import Layout
from acmap.support.names import composed, some_of


class LayoutProblem(NamedTuple):
    message: str
    is_plain: bool  # plainly wrong, and not just one of two readings


def find_layout_problem(layout: Layout, place: Path, pattern: str, *, to_benchmark: bool) -> LayoutProblem | None:
    """`place` holds the training classes, and `pattern` is its path as a `layout` would write it."""
    classes = [name for name, files in layout.train.items() if files]
    below = {
        name: {composed(file.relative_to(place).parts[1]) for file in files if len(file.relative_to(place).parts) > 2}
        for name in classes
        if (files := [source for source in layout.train[name] if isinstance(source, Path)])
    }
    listed = some_of(classes, 6)

    def offer(levels: str) -> str:
        return f"--set 'layout={pattern}{levels}'"

    def stop(problem: str, levels: str | None) -> LayoutProblem:
        way_out = f"Try {offer(levels)}" if levels else "Name a table of images and labels with --set labels=FILE"
        return LayoutProblem(f"{problem}. {way_out}; or if these are the classes, {offer('{class}')}.", True)

    nested = all(len(folders) > 1 for folders in below.values())
    splits = [name for name in classes if names.split_named(name) and len(below[name]) > 1]
    if _are_splits(classes) or any(below[one] == below[other] for one, other in combinations(splits, 2)):
        nested = nested or len(splits) > 1
        return stop(f"Its folders ({listed}) are splits, not classes", "{split}/{class}" if nested else None)
    if len(classes) > 1 and all(map(names.means_shard, classes)):
        return stop(f"Its folders ({listed}) are shards, not classes", "*/{class}" if nested else None)
    pictures = next(filter(names.means_pictures, classes), None)
    if (masks := next(filter(names.means_masks, classes), None)) and (pictures or _mirrors(layout, masks)):
        pictures = pictures or next(name for name in classes if name != masks)
        return stop(f"{masks}/ holds masks, not a class", f"{pictures}/{{class}}" if below[pictures] else None)
    if len(classes) == 1 and to_benchmark:
        return stop(f"It has one class to benchmark, {listed}", f"{listed}/{{class}}" if nested else None)
    if len(classes) > 1 and all(_is_initial_of(name, below[name]) for name in classes):
        return stop(f"Its folders ({listed}) are the classes' first letters", "*/{class**}")
    if copy := _nested_copy(layout, place, classes):
        return stop(f"{copy}/ is not a class: it holds the other classes again", f"{copy}/{{class}}")
    shared = sorted(name for name, count in Counter(n for each in below.values() for n in each).items() if count > 1)
    if len(shared) > 1 and all(len(folders & set(shared)) > 1 for folders in below.values()):
        inner = next(filter(names.means_pictures, shared), None)
        other = "{class}/{split}" if _are_splits(shared) else f"{{class}}/{inner}" if inner else "*/{class}"
        problem = f"Taking {listed} as the classes, though each holds the same sub-folders ({', '.join(shared[:6])})."
        effect = " The split that these give is ignored." if _are_splits(shared) else ""
        return LayoutProblem(f"{problem}{effect} For the other reading, pass {offer(other)}.", False)
    if deeper := _level_of_deeper_classes(layout, place):
        problem = f"Taking {listed} as the classes, though each holds nothing but further folders."
        return LayoutProblem(f"{problem} If those are the classes, pass {offer(deeper)}.", False)
    if pictures and len(classes) > 1:
        return LayoutProblem(
            f"Taking {pictures}/ as a class. If it holds them, pass {offer(f'{pictures}/{{class}}')}.", False
        )
    return None


def _level_of_deeper_classes(layout: Layout, place: Path) -> str | None:
    """Where every class's images lie in several further folders, as in `amazon/images/CLASS`."""
    homes = [
        {each.parent.relative_to(place) for each in files if isinstance(each, Path)} for files in layout.train.values()
    ]
    depths = {len(home.parts) for each in homes for home in each}
    if min(depths, default=1) == 1 or sum(map(len, homes)) < 2 * len(homes):
        return None
    return "{class**}" if len(depths) > 1 else "*/" * (depths.pop() - 1) + "{class}"


def _is_initial_of(name: str, folders: set[str]) -> bool:
    return (
        len(name) == 1
        and bool(folders)
        and all(len(each) > 2 and each[0] == name and each[1].isalpha() for each in folders)
    )


def _are_splits(folders: list[str]) -> bool:
    """`cars_train` and `cars_test` are, while `train` and `test_tube` are classes."""
    kinds: dict[tuple[str, ...], set[str]] = {}
    for name in folders:
        if split := names.split_named(name):
            kinds.setdefault(tuple(names.besides_split(name)), set()).add(split)
    return any(len(splits) > 1 for splits in kinds.values())


def _mirrors(layout: Layout, masks: str) -> bool:
    """Whether it has a PNG for each of another folder's photos. People wearing masks are a class like any other."""
    files = {name: [each for each in sources if isinstance(each, Path)] for name, sources in layout.train.items()}
    stems, suffixes = (
        {name: {getattr(f, part) for f in each} for name, each in files.items()} for part in ("stem", "suffix")
    )
    return any(stems[name] == stems[masks] and not suffixes[name] & suffixes[masks] for name in files)


def _nested_copy(layout: Layout, place: Path, classes: list[str]) -> str | None:
    for name in classes:
        parents = {source.parent.relative_to(place) for source in layout.train[name] if isinstance(source, Path)}
        copies = [parent for parent in parents if composed(parent.name) in layout.train and parent.name != name]
        if len({parent.name for parent in copies}) >= max(2, (len(classes) - 1) / 2):
            return composed(str(min(copies).parent))
    return None
