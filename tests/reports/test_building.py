import shutil
from pathlib import Path

from commands import ROOT, acmap, refusal
from made_up import made_up_run, plan_without_results
from reported import cells

from acmap.benchmarks.jobs import Progress
from acmap.benchmarks.output import Folder


def test_gaps_failures_and_damage_are_shown(three_seeds):
    items = plan_without_results(made_up_run("ACMap", 4), made_up_run("APER", 1))
    Folder(Path("out")).note(items[1], Progress(job="job", state="failed", cause="out of <memory>"))
    Path("out/runs/broken.json").write_text('{"version": 1, "id": "ab"}')
    Path("out/runs/future.json").write_text('{"version": 99}')
    assert [(row[0], row[2], row[3]) for row in cells("accuracy")] == [
        ("APER", "missing", "0 of 1"),
        ("EASE", "70.00 ± 1.00", "3"),
        ("ACMap", "*72.00 ± 2.00*", "3 of 4"),
    ]
    ended, page = acmap("report", "out"), Path("out/report/index.html").read_text()
    assert ended.code == 0 and "broken.json" in ended.err and "newer format" in ended.err
    assert all(text in page for text in ("broken.json", "out of &lt;memory&gt;", "seed 4: not finished"))


def test_folders_combine_and_the_same_results_give_the_same_bytes(three_seeds):
    files = sorted(Path("out/runs").iterdir())
    for folder, part in (("first", files[2:]), ("second", files[:4])):
        Path(folder, "runs").mkdir(parents=True)
        for file in part:
            shutil.copy(file, Path(folder, "runs"))
    acmap("report", "out", "--out", "whole")
    acmap("report", "first", "second", "--out", "joined")
    whole, joined = ({p.name: p.read_bytes() for p in Path(out).rglob("*.*")} for out in ("whole", "joined"))
    assert whole == joined and len(whole) > 15


def test_a_rebuild_removes_its_own_stale_files_and_no_others(three_seeds):
    acmap("report", "out")
    Path("out/report/tables/mine.tex").write_text("mine")
    for seed in (1, 2, 3):
        Path(f"out/runs/{made_up_run('EASE', seed).id}.json").unlink()
    acmap("report", "out")
    assert Path("out/report/tables/mine.tex").exists() and not Path("out/report/tables/paired.tex").exists()


def test_a_folder_without_results():
    assert "holds no runs" in refusal("report", ".")


def test_the_released_tables_and_columns_are_still_written():
    shutil.copytree(ROOT / "tests/data/v1/pinned/out", "out")
    shutil.copytree(ROOT / "tests/data/v1/out/analyses", "out/analyses", dirs_exist_ok=True)
    released = {
        "accuracy": "method,dataset,average_mean,average_std,final_mean,final_std,seeds,planned_seeds,backbone",
        "cost": "dataset,method,train_seconds,image_passes,stored_parameters,peak_memory_bytes,"
        "forgetting_mean,forgetting_std,seeds",
        "paired": "dataset,method,reference,average_difference,average_low,average_high,"
        "final_difference,final_low,final_high,pairs",
        "inference-time": "dataset,method,tasks,images,seconds_median,seconds_min,seconds_max,"
        "ratio_to_acmap,complexity,growth_from_tasks,growth,published_ratio",
    }
    acmap("report", "out")
    assert all(
        Path(f"out/report/tables/{name}.csv").read_text().startswith(columns) for name, columns in released.items()
    )
