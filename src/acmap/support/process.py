"""What a process of acmap's own does on starting and ending. The library does none of it."""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

STARTED = time.time()
exit_at_once = os._exit  # Kept, since the command replaces it for a user's code.


def considerate_environment() -> dict[str, str]:
    """By default, an idle OpenMP thread spins so long that it starves its partner on a shared machine."""
    spinning = {} if "OMP_WAIT_POLICY" in os.environ else {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "0"}
    return {**spinning, **os.environ}


def collect_old_objects_seldom() -> None:
    """Or Python walks all of torch again and again while importing it, which takes a third of the start-up."""
    youngest, middle, _ = gc.get_threshold()
    gc.set_threshold(youngest, middle, 1000)


def leave(status: int) -> NoReturn:
    """Without waiting for threads that a method has left behind."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    exit_at_once(status)


def as_program(work: Callable[[], None]) -> None:
    """Do it as the process's whole work: considerately, and ending when it ends, never earlier as a success."""
    os.environ.update(considerate_environment())
    collect_old_objects_seldom()
    own = os.getpid()

    def exit_loudly(status: int) -> NoReturn:
        if os.getpid() == own:  # and not a forked loader
            print(f"Error: The method's code ended the process early, with os._exit({status}).", file=sys.stderr)
            leave(status or 1)
        exit_at_once(status)

    os._exit = exit_loudly
    try:
        work()
    except SystemExit as ending:
        if any(not (thread.daemon or thread is threading.main_thread()) for thread in threading.enumerate()):
            leave(ending.code if isinstance(ending.code, int) else int(bool(ending.code)))
        raise
