"""Processes that start with torch, timm and peft imported, and nothing of acmap. That saves ten seconds each."""

import multiprocessing
import os
import runpy
import signal
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "timm", "peft"])


def _in_place(folder, environment, function, *arguments):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    function(*arguments)


def start(function, *arguments, environment=None):
    place = Path.cwd(), dict(environment or os.environ)
    process = _CONTEXT.Process(target=_in_place, args=(*place, function, *arguments))
    process.start()
    return process


def _run_module(stdin, module, *arguments):
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Tests in the background inherit an ignored one.
    os.dup2(stdin.fileno(), sys.stdin.fileno())
    sys.argv = [module, *arguments]
    exit_at_once = os._exit
    try:
        runpy.run_module(module, run_name="__main__")
    finally:
        os._exit = exit_at_once  # multiprocessing ends with it, and the command has replaced it.


class Popen:
    """`python -m`, in a process group of its own, with as much of `subprocess.Popen` as supervisors and tests use."""

    def __init__(self, command, *, env=None, **_):
        theirs, self._stdin = _CONTEXT.Pipe(duplex=False)
        self._process = start(_run_module, theirs, *map(str, command[command.index("-m") + 1 :]), environment=env)
        self.pid, self.kill = self._process.pid, self._process.kill
        theirs.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        """The exit code, or None if it still runs."""
        self._process.join(timeout)
        return self.returncode

    def communicate(self):
        self._stdin.close()
        self._process.join()
