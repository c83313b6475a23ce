"""What `nox -s full_benchmark` runs: `acmap sweep`, with a suite and a place that suit the machine."""

import sys

from acmap.benchmarks.execution.slurm.squeue import controller_answers
from acmap.cli.main import main
from acmap.support.process import as_program
from acmap.support.terminal import console


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def sweep_arguments(arguments: list[str]) -> list[str]:
    """A first argument that is no option names the suite. The rest pass through, and win over what is chosen here."""
    named = bool(arguments) and not arguments[0].startswith("-")
    suite, rest = (arguments[0], arguments[1:]) if named else (None, arguments)
    slurm = suite not in ("quick", "cpu") and controller_answers()
    if suite is None:
        suite = "paper" if slurm or has_gpu() else "quick"
        if suite == "quick":
            console.print(
                "No CUDA GPU and no SLURM controller here, so this runs the small `quick` suite, not the paper's.\n"
                "For the paper's, use a GPU machine or a login node, or force it: nox -s full_benchmark -- paper"
            )
    return ["sweep", suite, *(["--cluster", "slurm"] if slurm else []), *rest]


if __name__ == "__main__":
    as_program(lambda: main(sweep_arguments(sys.argv[1:])))
