"""`acmap data`."""

from typing import Annotated

from typer import Argument, Typer

from acmap.cli import options
from acmap.support.errors import UserError, bullet_list

app = Typer(help="List, fetch and check datasets.", no_args_is_help=True)
Names = Annotated[list[str], Argument(metavar="NAME_OR_PATH...")]


@app.command("list")
def list_datasets(data_dir: options.DataDir = None) -> None:
    """Show the datasets known by name, and which are here."""
    from acmap.datasets.catalogue import CATALOGUE, DIGITS, data_folder
    from acmap.datasets.download import find_folder

    data = data_folder(data_dir)
    print(f"Data folder: {data}\n{'name':<13} {'classes':>7} {'train':>7} {'test':>7}  state")
    for name, entry in CATALOGUE.items():
        absent = "downloaded, not unpacked" if (data / entry.archive).exists() else "not fetched"
        print(f"{name:<13}", *(f"{count:>7,}" for count in entry.counts), "", find_folder(entry, data) or absent)
    print(f"{DIGITS:<38} built in")


@app.command()
def fetch(names: Names, data_dir: options.DataDir = None) -> None:
    """Download and unpack datasets."""
    from acmap.datasets.catalogue import DIGITS, data_folder
    from acmap.datasets.sources import parts_of, source_folder, source_name

    problems = []
    for source in [part for name in names for part in parts_of(name)]:
        try:
            place = "built in" if source == DIGITS else source_folder(source, data_folder(data_dir))
            print(f"{source_name(source)}: {place}")
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise UserError("\n".join(problems))


@app.command()
def verify(names: Names, data_dir: options.DataDir = None, assignments: options.Assignments = None) -> None:
    """Read every image, and show the classes, their counts and every problem."""
    from acmap.datasets.catalogue import data_folder
    from acmap.datasets.readers.reading import Reading, as_flags
    from acmap.datasets.sources import inspect_source, resolve_source, split_copy
    from acmap.support.documents import validate

    settings, problems = options.settings_from(assignments, None), []
    for source, copy in [(resolve_source(name), copy) for name, copy in map(split_copy, names)]:
        reading = validate(Reading, settings | copy, "Bad setting")
        try:
            dataset, found = inspect_source(source, data_folder(data_dir), reading)
        except UserError as error:
            problems.append(str(error))
            continue
        print(f"{'train':>7} {'test':>7}  class")
        for name, train, test in zip(dataset.classes, dataset.train, dataset.test, strict=True):
            print(f"{len(train):>7,} {len(test):>7,}  {name}")
        standard = " It is the standard split." if dataset.standard else ""
        if dataset.copy_checked:
            standard = f" It is a copy with the standard {', '.join(dataset.copy_checked)}."
        print("{}: {:,} classes, {:,} training and {:,} test images.{}".format(dataset.name, *dataset.counts, standard))
        if dataset.domain_of:
            print(f"Domains: {', '.join(sorted(set(dataset.domain_of.values())))}")
        print(f"The classes are from {dataset.read_as.classes}, and the split is from {dataset.read_as.split}.")
        if dataset.read_as.settings:
            print(f"To pin this reading: {as_flags(dataset.read_as.settings)}")
        for note in dataset.notes:
            print(f"Note: {note}")
        problems += [f"{dataset.name}: {problem}" for problem in found]
    if problems:
        raise UserError(f"{len(problems)} problem(s):{bullet_list(problems)}")
