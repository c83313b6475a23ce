"""Each benchmark measures a figure and prints it. None fails for being slow."""

import time
from statistics import median

import pytest
import torch

from acmap.datasets.sources import resolve_source
from acmap.engine.devices import choose_device, describe_hardware

LINES = []


def pytest_addoption(parser):
    parser.addoption("--images", default="cifar100", help="a dataset with 80 classes or more: a name or a path")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section(f"measured on {describe_hardware(choose_device('auto'))}, torch {torch.__version__}")
    for line in LINES:
        terminalreporter.line(line)


@pytest.fixture(scope="session", autouse=True)
def own_environment():
    """In place of the tests': the benchmarks use all cores, and the user's datasets."""


@pytest.fixture(scope="session")
def images(pytestconfig):
    return resolve_source(pytestconfig.getoption("images"))


@pytest.fixture
def record(benchmark):
    def add(name, value):
        benchmark.extra_info[name] = value
        LINES.append(f"{name}: {value:.6g}")

    return add


@pytest.fixture
def ratio(benchmark):
    """The median, over rounds, of the subject's time over the baseline's. They take turns, so drift hits both."""

    def measure(subject, baseline, rounds, warm_up=True):
        def timed(function, seconds):
            started = time.perf_counter()
            function()
            seconds.append(time.perf_counter() - started)

        own, other = [], []
        benchmark.pedantic(
            lambda: timed(subject, own), setup=lambda: timed(baseline, other), rounds=rounds, warmup_rounds=int(warm_up)
        )
        return median(first / second for first, second in zip(own[-rounds:], other[-rounds:], strict=True))

    return measure
