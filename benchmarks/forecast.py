"""What a sweep would do, without data, weights or any change to its folder."""

import shutil
from dataclasses import dataclass

from acmap.benchmarks.estimate import estimate
from acmap.benchmarks.execution.slurm.cluster import Cluster
from acmap.benchmarks.output import Folder
from acmap.benchmarks.plan import Plan
from acmap.support.errors import bullet_list
from acmap.support.terminal import size_text


@dataclass(frozen=True)
class Forecast:
    """Jobs and passes count what is not finished."""

    runs: int
    finished_runs: int
    analyses: int
    finished_analyses: int
    jobs: int
    image_passes: int
    analysis_passes: int
    rough_methods: list[str]
    uncounted_methods: list[str]
    cache_bytes: int
    free_bytes: int
    missing: list[str]
    sbatch_script: str = ""

    def __str__(self) -> str:
        lines = [
            f"Runs: {self.runs:,}, of which {self.finished_runs:,} finished",
            f"Analyses: {self.analyses:,}, of which {self.finished_analyses:,} finished",
            f"Jobs to start: {self.jobs:,}",
            f"Image passes to make: {self.image_passes:,} for the runs, {self.analysis_passes:,} for the analyses",
        ]
        if self.rough_methods:
            lines.append(f"  Rough for {', '.join(self.rough_methods)}, whose work depends on the images")
        if self.uncounted_methods:
            lines.append(f"  Unknown, and left out, for {', '.join(self.uncounted_methods)}")
        disk = f"about {size_text(self.cache_bytes)} of cache, besides any downloads; {size_text(self.free_bytes)} free"
        lines += [f"Disk: {disk}", f"Missing: {bullet_list(self.missing) or 'nothing'}"]
        if self.sbatch_script:
            lines += ["", "The sbatch script:", self.sbatch_script]
        return "\n".join(lines)


def forecast(plan: Plan, folder: Folder, cluster: Cluster | None = None) -> Forecast:
    folder.take_up_forced(plan.items)
    finished = [item for item in plan.items if folder.is_finished(item)]
    finished_ids = {item.id for item in finished}
    todo = [item for item in plan.items if item.id not in finished_ids]
    counted = estimate(plan, finished + todo)  # What finished runs made is taken to be in the cache still.
    runs, finished_runs = (sum(item.kind == "run" for item in items) for items in (plan.items, finished))
    nearest = next(path for path in (folder.path, *folder.path.parents) if path.exists())
    jobs = sum(any(item.id not in finished_ids for item in group) for group in plan.groups)
    return Forecast(
        runs=runs,
        finished_runs=finished_runs,
        analyses=len(plan.items) - runs,
        finished_analyses=len(finished) - finished_runs,
        jobs=jobs,
        image_passes=sum(counted.passes.get(item.id, 0) for item in todo if item.kind == "run"),
        analysis_passes=sum(counted.passes.get(item.id, 0) for item in todo if item.kind != "run"),
        rough_methods=counted.rough,
        uncounted_methods=counted.unknown,
        cache_bytes=int(min(counted.cache_bytes, plan.resources.machine.cache_gb * 1e9)),
        free_bytes=shutil.disk_usage(nearest).free,
        missing=plan.inputs.missing,
        sbatch_script=_script(plan, folder, cluster, jobs) if cluster else "",
    )


def _script(plan: Plan, folder: Folder, cluster: Cluster, jobs: int) -> str:
    from acmap.benchmarks.execution.slurm.submit import script, slurm_job_count

    room = cluster.max_queued and max(1, cluster.max_queued - 1)
    return script(folder, cluster, slurm_job_count(jobs, plan.resources.machine.jobs_per_device, room))
