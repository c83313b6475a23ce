"""From a folder of images to a checked dataset."""

import filecmp
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from acmap.datasets.images import Dataset, ReadAs, Sample
from acmap.datasets.readers.arrangement import ByClass, Layout
from acmap.datasets.readers.checking import check_images
from acmap.datasets.readers.choosing import arrange
from acmap.datasets.readers.layout import UNUSED_FOLDERS
from acmap.datasets.readers.reading import Reading
from acmap.datasets.sampling import hold_out_by_domain
from acmap.support.errors import UserError, bullet_list

TEST_SHARE = 0.2
_MOST_NAMED = 20
_LITTLE_RANGE = 0.26  # 14 bits of 16, or fewer


@dataclass
class Survey:
    """A folder's usable images by class, and everything that is wrong with the rest."""

    train: dict[str, list[Sample]]
    test: dict[str, list[Sample]] | None
    notes: list[str]
    bad_images: list[str] = field(default_factory=list)
    names: dict[Sample, str] = field(default_factory=dict)  # as messages show them
    val_share: float | None = None  # set if `test` stands for validation images
    read_as: ReadAs = field(default_factory=ReadAs)
    domain_of: dict[Sample, str] = field(default_factory=dict)
    test_share: float = TEST_SHARE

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
        classes, notes, read_as = list(self.train), list(self.notes), self.read_as
        train, scored = list(self.train.values()), "validation" if self.val_share else "test"
        if self.test is None:
            share = self.val_share or self.test_share
            parts = [hold_out_by_domain(samples, share, self.domain_of) for samples in train]
            test, train = [part[0] for part in parts], [part[1] for part in parts]
            purpose = "validation" if self.val_share else "testing"
            notes.append(f"No {scored} folder: {share:.0%} of each class is held out for {purpose} (split seed 0).")
            read_as = replace(read_as, split=f"a fixed {share:.0%} of each class, held out for {purpose}")
        else:
            test = [self.test.get(label, []) for label in classes]
        if untested := [label for label, samples in zip(classes, test, strict=True) if not samples]:
            notes.append(f"No {scored} images for class(es): {', '.join(untested)}.")
        trained = {sample.digest: sample for samples in train for sample in samples}
        if copies := [(sample, trained[sample.digest]) for each in test for sample in each if sample.digest in trained]:
            pairs = [f"{self.names[copy]} = {self.names[original]}" for copy, original in copies[:_MOST_NAMED]]
            kind = f"held-out {scored}" if self.test is None else scored
            notes.append(f"{len(copies)} {kind} image(s) are byte copies of training images:{bullet_list(pairs)}")
        return Dataset(name, classes, train, test, notes=tuple(notes), read_as=read_as, domain_of=self.domain_of)


def survey_folder(
    folder: Path, *, as_papers_do: bool = False, with_test: bool = True, reading: Reading | None = None
) -> Survey:
    reading = reading or Reading()
    layout = arrange(folder.resolve(), reading, to_benchmark=with_test)
    if layout.test is not None and not with_test:
        layout.test = None
        layout.notes.append("Only the training split is used.")
    if validates := reading.evaluate_on == "val":
        _put_test_images_away(layout, reading, as_papers_do=as_papers_do)
    layout.val = None
    checked = check_images(layout.root, [source for _, _, source in layout.entries], as_papers_do=as_papers_do)

    def usable(split: ByClass) -> dict[str, list[Sample]]:
        return {name: [sample for each in group if (sample := checked[each].sample)] for name, group in split.items()}

    deep = [each.range_used for each in checked.values() if each.range_used is not None]
    if deep and not as_papers_do and median(deep) < _LITTLE_RANGE:
        layout.notes.append(
            f"Its {len(deep)} image(s) of 16 bits or more use little of their range (half stay below "
            f"{median(deep):.0%}), so they look nearly black, which costs accuracy. Rescale them."
        )
    return Survey(
        usable(layout.train),
        None if layout.test is None else usable(layout.test),
        layout.notes,
        [f"{layout.show(source)}: {each.problem}" for source, each in checked.items() if each.problem],
        {each.sample: layout.show(source) for source, each in checked.items() if each.sample},
        reading.val_share if validates else None,
        layout.read_as,
        {each.sample: layout.domain_of[source] for source, each in checked.items() if each.sample and layout.domain_of},
        reading.test_share,
    )


def _put_test_images_away(layout: Layout, reading: Reading, *, as_papers_do: bool) -> None:
    """Validation images take the place of the test images, which are never opened."""
    if layout.test is None:
        if reading.skip_bad_images:  # The test images are a share of the readable ones, so all must be tried.
            checked = check_images(layout.root, [each for _, _, each in layout.entries], as_papers_do=as_papers_do)
            layout.train = {name: [e for e in group if checked[e].sample] for name, group in layout.train.items()}
        layout.train = {
            name: hold_out_by_domain(group, reading.test_share, layout.domain_of)[1]
            for name, group in layout.train.items()
        }
    if layout.val and layout.test and (shared := _same_files(layout.val, layout.test)):
        layout.notes.append(f"{len(shared)} validation image(s) are test images too, such as {layout.show(shared[0])}.")
    layout.test = layout.val
    layout.notes = [note for note in layout.notes if not (layout.val and note.startswith(UNUSED_FOLDERS))]


def _same_files(val: ByClass, test: ByClass) -> list[Path]:
    """Links and copies that kept their name."""
    tested = {(name, each.name): each for name, files in test.items() for each in files if isinstance(each, Path)}
    pairs = (
        (each, tested.get((name, each.name))) for name, files in val.items() for each in files if isinstance(each, Path)
    )
    return [
        each
        for each, other in pairs
        if other and each.exists() and other.exists() and filecmp.cmp(each, other, shallow=False)
    ]
