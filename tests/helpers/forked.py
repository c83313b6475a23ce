"""Processes that start with torch, timm and peft imported, and nothing of acmap. That saves ten seconds each."""

import multiprocessing
import os
import runpy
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
    os.dup2(stdin.fileno(), sys.stdin.fileno())
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")


class Worker:
    """As much of `subprocess.Popen` as a supervisor uses."""

    def __init__(self, command, *, env, **_):
        theirs, self._stdin = _CONTEXT.Pipe(duplex=False)
        self._process = start(_run_module, theirs, *command[command.index("-m") + 1 :], environment=env)
        self.pid = self._process.pid
        theirs.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def communicate(self):
        self._stdin.close()
        self._process.join()
