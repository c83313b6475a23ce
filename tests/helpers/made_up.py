"""Result files with chosen numbers."""

import random
from pathlib import Path

from acmap.benchmarks.jobs import Item, Job, Resources, Setup
from acmap.benchmarks.output import Folder
from acmap.benchmarks.results import Analysis, Result, Run
from acmap.engine.settings import Machine
from acmap.support.documents import write_stored
from acmap.support.files import digest

ENVIRONMENT = {"hardware": "made-up", "precision": "fp32", "versions": {"acmap": "0"}}
ACMAP = {"initial_weight_replacement": True, "centroid_mapping": True, "early_stop": 10}


def made_up_run(label, seed=1, method=None, dataset="toy", backbone="vit", settings=None, **more):
    method = method or label.partition(" ")[0].lower()
    settings = {**(ACMAP if method == "acmap" else {}), **(settings or {})}
    values = {
        "label": label,
        "caption": label,
        "method": {"name": method, "title": label, "complexity": "O(1)", "settings": settings, "code": ""},
        "dataset": {"name": dataset, "fingerprint": digest(dataset), "standard": None, "notes": []},
        "split": "B0-Inc5",
        "seed": seed,
        "backbone": {"name": backbone, "fingerprint": digest(backbone)},
        "protocol": {"image_size": 224},
        "maths": 1,
        "as_published": False,
        **more,
    }
    return Run(id=digest(values), **values)


def save_result(out, run, top1, forgetting=1.0):
    tasks = [
        {
            "classes": 5 * t,
            "top1": a,
            "top5": 100,
            "per_task": [a] * t,
            "train_seconds": run.seed % 100,
            "test_seconds": 9,
        }
        for t, a in enumerate(top1, 1)
    ]
    result = Result(
        **dict(run),
        class_order=[str(c) for c in range(5 * len(top1))],
        tasks=tasks,
        average=sum(top1) / len(top1),
        final=top1[-1],
        forgetting=forgetting,
        stored_parameters=1234,
        image_passes=5678,
        peak_memory_bytes=3_000_000,
        environment=ENVIRONMENT,
    )
    write_stored(Path(out) / "runs" / f"{run.id}.json", result, durable=False)
    return result


def save_analysis(out, run, **findings):
    analysis = Analysis(id=digest(run.id, str(findings)), run=run, findings=findings, environment=ENVIRONMENT)
    write_stored(Path(out) / "analyses" / f"{analysis.id}.json", analysis, durable=False)


def save_timing(runs, seconds):
    methods = [{"run": run, "seconds": each} for run, each in zip(runs, seconds, strict=True)]
    save_analysis("out", runs[0], kind="timing", task_counts=[1, 2], images=10, methods=methods)


def plan_without_results(*runs):
    setups = [Setup(run=run, method_source="", dataset_source="", skip_bad_images=False, tasks=2) for run in runs]
    items = [Item(id=setup.run.id, kind="run", setups=[setup]) for setup in setups]
    resources = Resources(data=Path(), cache=Path(), machine=Machine())
    Folder(Path("out")).save(Job(id="job", sweep="sweep", items=items, resources=resources))
    return items


def save_plan(out, plan):
    """Random numbers in the shape of all of a plan's results."""
    rng = random.Random(0)
    for item in plan.items:
        tasks, options = item.setups[0].tasks, item.options
        if item.kind == "run":
            level = 85 + int(digest(item.run.label), 16) % 12
            save_result(out, item.run, [level - 20 * t / tasks + rng.uniform(-2, 2) for t in range(tasks)])
        elif item.kind == "timing":
            methods = [
                {
                    "run": s.run,
                    "seconds": [[rng.uniform(1, 1.1) * (t if s.run.label == "EASE" else 1)] for t in options["tasks"]],
                }
                for s in item.setups
            ]
            save_analysis(out, item.run, kind="timing", task_counts=options["tasks"], images=9, methods=methods)
        elif item.kind == "landscape":
            errors = [[rng.uniform(5, 9) for _ in range(options["grid"])] for _ in range(options["grid"])]
            save_analysis(out, item.run, kind="landscape", tasks=options["tasks"], errors=errors)
        else:
            [task] = options["tasks"]
            near, far = ([[1 - t * c * k for c in range(1, 6)] for t in range(tasks - task + 1)] for k in (1e-4, 1e-3))
            save_analysis(out, item.run, kind="drift", task=task, classes=list("abcde"), mapped=near, unmapped=far)
