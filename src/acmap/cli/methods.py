"""`acmap methods` and `acmap check-method`."""

from typing import Annotated

from typer import Argument, Exit

from acmap.cli import options
from acmap.support.terminal import console


def methods(as_json: options.AsJson = False) -> None:
    """List the methods, with each one's paper, cost of inference, and how it was verified."""
    from acmap.methods.registry import BUILT_IN, entry_points, find_method

    facts = ("citation", "passes", "complexity", "keeps_images", "verified", "departures")
    found = [find_method(name) for name in (*BUILT_IN, *entry_points())]
    rows = [{"name": m.name, "title": m.title, **{fact: getattr(m.kind, fact) for fact in facts}} for m in found]
    if as_json:
        options.print_json(rows)
        return
    for row in rows:
        bound = ", not exemplar-free" if row["keeps_images"] else ""
        print(f"{row['name']:<12} {row['title']} ({row['citation'] or 'no paper stated'}){bound}")
        passes, verified = (row[fact] or "not stated" for fact in ("passes", "verified"))
        print(f"{'':<12} Passes an image: {passes}; {row['complexity']}. Verified: {verified}.")


def check_method(
    method: Annotated[str, Argument(metavar="METHOD", help="FILE.py:Class, or a name.")],
    assignments: options.Assignments = None,
) -> None:
    """Check, on a tiny random ViT, that a method keeps the contract that runs, resuming and models rest on."""
    from acmap.methods.contract import check_method

    try:
        check_method(method, options.settings_from(assignments, None))
    except AssertionError as error:
        console.print(f"{method} breaks the contract: {error}", style="red")
        raise Exit(1) from None
    print(f"{method} keeps the contract.")
