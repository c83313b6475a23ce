"""Messages and progress bars. They go to standard error, which leaves standard output to results."""

import logging
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

log = logging.getLogger("acmap")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        console.print(("Warning: " if warning else "") + record.getMessage(), style="yellow" if warning else None)


def show_messages() -> None:
    log.handlers, log.propagate = [_ConsoleHandler()], False
    log.setLevel(logging.INFO)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


@cache
def say_once(level: int, message: str) -> None:
    log.log(level, "%s", message)


def progress_bars() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=3600,
    )


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
