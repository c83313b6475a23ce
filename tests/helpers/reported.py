"""The tables that a report makes of result folders."""

from pathlib import Path

from acmap.benchmarks.output import Folder
from acmap.reports.build import all_tables
from acmap.reports.collect import collect
from acmap.reports.pivot import Grid


def tables(*folders):
    collection = collect([Folder(Path(folder)) for folder in folders or ["out"]])
    return {table.name: table for table in all_tables(collection, Grid(collection))}


def cells(name, *folders):
    return [[f"*{text}*" if bold else text for text, bold in row] for row in tables(*folders)[name].rows]
