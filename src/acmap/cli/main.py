"""The `acmap` command. Each command imports what it needs when it runs, so that --help is quick."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer

from acmap.cli import data, doctor, folders, methods, models, reproduce, running
from acmap.support.errors import UserError
from acmap.support.process import as_program
from acmap.support.terminal import console, show_messages

app = typer.Typer(
    help="Benchmark class-incremental learning with pretrained vision transformers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(running.run, running.sweep, reproduce.reproduce, folders.status, folders.cancel, folders.report, folders.cache),
    *(models.learn, models.predict, models.evaluate, models.calibrate, models.inspect),
    *(models.rename, models.forget, models.undo, models.export),
    *(methods.methods, methods.check_method, doctor.doctor),
):
    app.command()(command)
app.add_typer(data.app, name="data")


def show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"acmap {version('acmap')}")
        raise typer.Exit


@app.callback()
def program_options(
    version: Annotated[bool, typer.Option("--version", callback=show_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Without arguments it is the program, and owns the process."""
    if arguments is None:
        as_program(partial(main, sys.argv[1:]))
    show_messages()
    try:
        app(arguments, prog_name="acmap")
    except UserError as error:
        console.print(f"Error: {error}", style="red")
        sys.exit(2)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except MemoryError:
        console.print(
            "Error: There is too little memory. Try a smaller batch_size, image_size or backbone.", style="red"
        )
        sys.exit(1)
    except (OSError, FloatingPointError) as error:
        console.print(f"Error: {error}", style="red")
        sys.exit(1)
