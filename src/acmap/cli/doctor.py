"""`acmap doctor`."""

from dataclasses import asdict
from pathlib import Path

from typer import Exit

from acmap.cli import options


def doctor(
    device: options.Device = None,
    assignments: options.Assignments = None,
    cluster: options.OnCluster = None,
    cluster_file: options.ClusterFile = None,
    slurm: options.SlurmKeys = None,
    as_json: options.AsJson = False,
) -> None:
    """Check this machine's device, or a node's, against the CPU, and measure its speed."""
    from acmap.engine.settings import Machine
    from acmap.support.documents import validate

    machine = validate(
        Machine, options.settings_from(assignments, None) | ({"device": device} if device else {}), "Bad setting"
    )
    if request := options.cluster_from(cluster, cluster_file, slurm):
        from acmap.benchmarks.execution.slurm.submit import run_on_a_node
        from acmap.benchmarks.output import Folder

        arguments = [f"--set={key}={value}" for key, value in machine.model_dump(exclude_defaults=True).items()]
        if as_json:
            arguments.append("--json")
        raise Exit(run_on_a_node(Folder(Path("out/doctor")), request, ["doctor", *arguments]))
    from acmap.benchmarks.doctor import diagnose

    diagnosis = diagnose(machine)
    options.print_json(asdict(diagnosis)) if as_json else print(diagnosis)
    raise Exit(0 if diagnosis.is_healthy else 1)
