"""Letting `acmap cancel` stop work that runs in the user's own process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_POLL_SECONDS = 0.3


class Cancelled(KeyboardInterrupt):
    pass


@contextmanager
def cancellable(request: Path) -> Iterator[Callable[[], None]]:
    """Raises `Cancelled` once the file is there: at once in the main thread, elsewhere when the function is called."""

    def check(*_: object) -> None:
        if request.exists():
            raise Cancelled

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            if request.exists():
                signal.pthread_kill(main, signal.SIGUSR1)
                return

    ended, main = threading.Event(), threading.get_ident()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, check))
            (watcher := threading.Thread(target=watch, daemon=True)).start()
            stack.callback(watcher.join)
            stack.callback(ended.set)
        yield check
