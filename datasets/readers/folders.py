"""From a folder of images to a checked dataset."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from acmap.datasets.decoding import BadImageError, decode
from acmap.datasets.images import Dataset, FileSample, Sample
from acmap.datasets.readers.layout import read_layout
from acmap.datasets.sampling import fixed_partition
from acmap.support.errors import UserError, bullet_list
from acmap.support.files import Memo, file_digest, stamp
from acmap.support.names import composed
from acmap.support.terminal import progress_bars

TEST_SHARE = 0.2


@dataclass
class Survey:
    """A folder's usable images by class, and everything that is wrong with the rest."""

    train: dict[str, list[Sample]]
    test: dict[str, list[Sample]] | None
    notes: list[str]
    bad_images: list[str] = field(default_factory=list)

    @property
    def bad_classes(self) -> list[str]:
        empty = [f"Class '{name}' has no training image." for name, samples in self.train.items() if not samples]
        stray = [f"Class '{name}' is only in the test split." for name in self.test or {} if name not in self.train]
        return empty + stray

    def require_usable(self, name: str, *, skip_bad_images: bool) -> None:
        problems = self.bad_classes + ([] if skip_bad_images else self.bad_images)
        if problems:
            way_out = "Mend or remove them."
            if self.bad_images and not skip_bad_images:
                way_out += f" To leave out the {len(self.bad_images)} bad image(s), pass --skip-bad-images."
            raise UserError(f"{name} has {len(problems)} problem(s):{bullet_list(problems)}\n{way_out}")
        if self.bad_images:
            self.notes.append(f"Skipped {len(self.bad_images)} bad image(s):{bullet_list(self.bad_images)}")

    def as_dataset(self, name: str) -> Dataset:
        classes, notes = list(self.train), list(self.notes)
        train = list(self.train.values())
        if self.test is None:
            counts = [max(1, round(len(samples) * TEST_SHARE)) if len(samples) > 1 else 0 for samples in train]
            parts = [fixed_partition(samples, count) for samples, count in zip(train, counts, strict=True)]
            test, train = [part[0] for part in parts], [part[1] for part in parts]
            notes.append(f"No test folder: {TEST_SHARE:.0%} of each class is held out for testing (split seed 0).")
        else:
            test = [self.test.get(label, []) for label in classes]
        if untested := [label for label, samples in zip(classes, test, strict=True) if not samples]:
            notes.append(f"No test images for class(es): {', '.join(untested)}.")
        return Dataset(name, classes, train, test, notes=tuple(notes))


def survey_folder(folder: Path, *, as_papers_do: bool = False, with_test: bool = True) -> Survey:
    layout = read_layout(folder.resolve())
    if layout.test is not None and not with_test:
        layout.test = None
        layout.notes.append("Only the training split is used.")
    files = [file for split in (layout.train, layout.test or {}) for group in split.values() for file in group]
    checked = _check(layout.root, files)
    reading = "papers:" if as_papers_do else ""

    def usable(split: dict[str, list[Path]]) -> dict[str, list[Sample]]:
        return {
            name: [FileSample(str(f), reading + checked[f][0], as_papers_do) for f in group if checked[f][0]]
            for name, group in split.items()
        }

    bad = [f"{composed(str(file.relative_to(layout.root)))}: {checked[file][1]}" for file in files if checked[file][1]]
    return Survey(usable(layout.train), None if layout.test is None else usable(layout.test), layout.notes, bad)


def _check(root: Path, files: list[Path]) -> dict[Path, tuple[str, str]]:
    """Decode every new or changed file. Each gets (digest, "") or ("", what is wrong)."""
    memo = Memo("images", str(root))
    known = memo.read()
    keys = {file: f"{file}:{stamp(file) if file.is_file() else ''}" for file in files}
    checked = {file: (known[key], "") for file, key in keys.items() if key in known}
    if new := [file for file in files if file not in checked]:
        with ThreadPoolExecutor(4) as pool, progress_bars() as bars:
            outcomes = bars.track(pool.map(_check_one, new), len(new), description="Checking images")
            checked.update(zip(new, outcomes, strict=True))
        memo.write({keys[file]: content for file, (content, _) in checked.items() if content})
    return checked


def _check_one(file: Path) -> tuple[str, str]:
    try:
        decode(file)
    except BadImageError as error:
        return "", error.reason
    return file_digest(file)[:20], ""
