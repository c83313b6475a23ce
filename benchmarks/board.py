"""TensorBoard logs, for those who install the extra."""

import re
from pathlib import Path

from acmap.benchmarks.results import Run, TaskResult


def write_board(folder: Path, run: Run, done: list[TaskResult]) -> None:
    """Add the last of the tasks. Each series goes on from where the earlier tasks left it."""
    from torch.utils.tensorboard import SummaryWriter

    def series(task: TaskResult) -> dict[str, list[float | None]]:
        logged = {f"logged/{name}": values for name, values in task.logged.items()}
        return {"accuracy/top1": [task.top1], "accuracy/top5": [task.top5], "loss": task.losses, **logged}

    name = re.sub(r"[^\w=.+-]+", "_", run.title)[:60]
    with SummaryWriter(folder / f"{name}_{run.id[:8]}") as writer:
        for tag, values in series(done[-1]).items():
            for step, value in enumerate(values, 1 + sum(len(series(task).get(tag, ())) for task in done[:-1])):
                if value is not None:
                    writer.add_scalar(tag, value, step)
