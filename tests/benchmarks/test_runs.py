"""`acmap run`, shared work and the cache."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from commands import ROOT, acmap, numbers, refusal, results_in, run, set_flags, work_here, write_suite
from tiny import make_method, tasks_of, trained, write_dataset
from user_methods import UserFile

from acmap.benchmarks import runner
from acmap.engine.backbone.weights import find_weights
from acmap.engine.cache import Cache, Cost, Unit
from acmap.engine.cache_folder import cached_files
from acmap.engine.settings import Encoding, Machine
from acmap.engine.torch_engine import Engine
from acmap.methods.registry import BUILT_IN


def test_accuracy_is_over_images_of_all_classes_seen(own_shapes, backbone):
    for name in ("img500.png", "img501.png", "img502.png"):
        (own_shapes / "test" / "class00" / name).unlink()
    result = run(own_shapes, backbone, method="simplecil", crop_ratio=1, normalize=False).json
    tasks = tasks_of(own_shapes)
    for seen in range(1, 5):
        method = trained("simplecil", tasks[:seen])
        hits = [
            method.score(t.test.images).argmax(1) == torch.tensor(t.test.labels) + t.first_class for t in tasks[:seen]
        ]
        assert result["top1"][seen - 1] == pytest.approx(100 * torch.cat(hits).float().mean().item())
        assert result["tasks"][seen - 1]["per_task"] == pytest.approx([100 * h.float().mean().item() for h in hits])
    assert result["final"] == result["top1"][-1] < 100
    assert result["average"] == pytest.approx(sum(result["top1"]) / 4)
    assert result["class_order"] == [name for task in tasks for name in task.classes]
    assert (result["stored_parameters"], result["image_passes"]) == (8 * 24, 48 + 29)
    assert result["peak_memory_bytes"] > 0 and result["environment"]["precision"] == "fp32"


def test_a_test_image_is_encoded_once_per_adapter(shapes, backbone):
    train, test, tasks = 12, 8, 4
    expected = tasks * 2 * 2 * train + (1 + 2 + 3 + 4) * train + tasks * tasks * test
    assert run(shapes, backbone, method="ease").json["image_passes"] == expected


def test_all_ablation_rows_need_two_chains_of_training(shapes, backbone, monkeypatch):
    calls, train = [], Engine.optimise
    monkeypatch.setattr(Engine, "optimise", lambda *arguments: calls.append(1) or train(*arguments))
    variants = [
        {"name": "acmap", "settings": {"initial_weight_replacement": ir, "centroid_mapping": cm, "early_stop": stop}}
        for ir in (True, False)
        for cm in (True, False)
        for stop in (0, 2, "none")
    ]
    work_here(write_suite("suite.toml", backbone, [shapes], variants))
    assert (len(results_in("out")), len(calls)) == (12, 1 + 3 + 3)


def test_cost_and_numbers_do_not_depend_on_the_cache(shapes, backbone):
    cold = run(shapes, backbone, "--out", "first").json
    warm = run(shapes, backbone, "--out", "second", "--cache-dir", "first/cache").json
    assert numbers(warm) == numbers(cold) == numbers(run(shapes, backbone, "--out", "third", cache_gb=0).json)
    assert not Path("second/cache").exists() and not Path("third/cache").exists()


def test_a_found_unit_is_charged_its_own_time(shapes):
    cache, tasks = Cache(), tasks_of(shapes)
    first, second = (trained("acmap", tasks, cache=cache).bench.bill for _ in range(2))
    assert (second.seconds, second.passes) == (first.seconds, first.passes) == (first.seconds, cache.spent_passes)


def test_a_unit_does_not_carry_the_memory_of_the_method_that_made_it(shapes, monkeypatch):
    cache, task, peaks = Cache(), tasks_of(shapes)[0], []
    for state_bytes, resident in ((8 * 10**8, 10**9), (0, 2 * 10**8)):
        monkeypatch.setattr(Engine, "take_peak_memory", lambda _, excluded, total=resident: total - excluded)
        bench = make_method("simplecil", cache=cache).bench
        with bench.billing(state_bytes):
            bench.features(task.train.images, [None])
        peaks.append(bench.bill.peak_bytes)
    assert peaks == [10**9, 2 * 10**8]


def test_damaged_cache_entries_and_results_are_made_again(shapes, backbone):
    clean = run(shapes, backbone, "--out", "out").json
    for number, file in enumerate(cached_files(Path("out/cache"))):
        content = file.path.read_bytes()
        file.path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]) if number % 2 else content[:30])
    min(Path("out/runs").iterdir()).write_text('{"version": 1, "id"')
    again = run(shapes, backbone, "--out", "out")
    assert numbers(again.json) == numbers(clean) and "computing it again" in again.err


def test_caches_keep_to_their_bounds(tmp_path):
    cache = Cache(tmp_path, disk_bytes=100_000, memory_bytes=20_000)
    for number in range(100):
        cache.put("features", f"{number:020x}", Unit({"features": torch.zeros(1000)}, Cost(0, 0, 0)))
    assert cache.bytes_in_memory == 20_000
    assert 50_000 < sum(file.size for file in cached_files(tmp_path)) <= 100_000


def test_the_cache_command_shows_and_clears(shapes, backbone):
    run(shapes, backbone, "--out", "out")
    assert "adapters        4 files" in acmap("cache", "out").out
    assert acmap("cache", "out", "--clear").code == 0
    assert cached_files(Path("out/cache")) == [] and len(results_in("out")) == 1


@pytest.mark.parametrize("method", ["simplecil", "aper", "acmap", "acmap-bank", "joint"])
def test_after_a_full_disk_a_run_goes_on_from_its_last_task(shapes, backbone, monkeypatch, method):
    options = {"method": method, "head": "whitened", "cache_gb": 0}
    clean = run(shapes, backbone, "--out", "clean", **options).json
    write, step, steps = runner.write_tensors, runner._step, []

    def filling(path, tensors, about):
        if len(about["tasks"]) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, tensors, about)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "write_tensors", filling)
        failed = run(shapes, backbone, **options)
    assert failed.code == 1 and "No space left" in failed.err
    monkeypatch.setattr(runner, "_step", lambda method, seen: steps.append(len(seen)) or step(method, seen))
    assert numbers(run(shapes, backbone, **options).json) == numbers(clean)
    assert steps == [3, 4] and not list(Path("out/run/checkpoints").iterdir())


def die_in_the_third_task(shapes, backbone, options):
    step = runner._step

    def fatal(method, seen):
        result = step(method, seen)
        return os.kill(os.getpid(), signal.SIGKILL) if len(seen) == 3 else result

    runner._step = fatal
    run(shapes, backbone, **options)


@pytest.mark.parametrize("method", BUILT_IN)
def test_after_a_kill_a_run_ends_with_the_clean_numbers_though_its_data_has_moved(own_shapes, backbone, method):
    options = {"method": method, "projection": 64, "cache_gb": 0, "derpp.lr": 0.01}
    options |= {"max_classes": 6, "train_per_class": 4, "test_per_class": 2}
    clean = run(own_shapes, backbone, "--out", "clean", **options).json
    # A fork saves importing torch again.
    victim = multiprocessing.get_context("fork").Process(
        target=die_in_the_third_task, args=(own_shapes, backbone, options)
    )
    victim.start()
    victim.join(240)
    assert victim.exitcode == -signal.SIGKILL and len(list(Path("out/run/checkpoints").iterdir())) == 1
    Path("elsewhere").mkdir()
    resumed = run(own_shapes.rename("elsewhere/shapes"), backbone, **options).json
    assert (resumed["id"], numbers(resumed)) == (clean["id"], numbers(clean))
    assert [task.get("losses") for task in resumed["tasks"]] == [task.get("losses") for task in clean["tasks"]]


def test_a_finished_run_is_skipped_until_something_that_matters_changes(own_shapes, backbone):
    first = run(own_shapes, backbone).json
    assert run(own_shapes, backbone, workers=1, cache_gb=1).json == first
    changed = [run(own_shapes, backbone, **change).json["id"] for change in ({"lr": 0.4}, {"precision": "fp32"})]
    changed.append(run(own_shapes, backbone, "--seed", "5").json["id"])
    images = own_shapes / "train" / "class00"
    (images / "img000.png").write_bytes((images / "img001.png").read_bytes())
    assert len({first["id"], *changed, run(own_shapes, backbone).json["id"]}) == 5


def test_editing_a_users_file_invalidates_its_results(shapes, backbone, tmp_path):
    mine = UserFile(tmp_path)
    first = run(shapes, backbone, method=mine["Gated"]).json
    mine.path.write_text(mine.path.read_text() + "# edited\n")
    assert run(shapes, backbone, method=mine["Gated"]).json["id"] != first["id"]
    assert mine.started_tasks == [0, 1, 2, 3] * 2


def test_a_method_from_an_entry_point(shapes, backbone, tmp_path, monkeypatch):
    UserFile(tmp_path)
    (about := tmp_path / "mine-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[acmap.methods]\nmy-method = mine:Gated\n")
    monkeypatch.syspath_prepend(tmp_path)
    result = run(shapes, backbone, method="My_Method").json
    assert result["method"]["name"] == "my-method" and result["method"]["code"]


def test_a_failed_run_exits_1_and_names_its_log(shapes, backbone, tmp_path):
    ended = run(shapes, backbone, method=UserFile(tmp_path)["Raises"])
    [log] = Path("out/run/logs").iterdir()
    assert (ended.code, ended.out) == (1, "")
    assert "no luck" in ended.err and log.name in ended.err and "Traceback" in log.read_text()


@pytest.mark.parametrize(("classes", "split", "tasks"), [(3, "B0-Inc1", 3), (8, "B5-Inc3", 2)])
@pytest.mark.parametrize("method", BUILT_IN)
def test_few_classes_with_one_image_each(tmp_path, backbone, method, classes, split, tasks):
    data = write_dataset(tmp_path / "few", classes, train=1, test=1)
    result = run(data, backbone, method=method, split=split, projection=64, epochs=1).json
    assert len(result["top1"]) == tasks and len(set(result["class_order"])) == classes
    assert all(task["top5"] == 100 for task in result["tasks"] if task["classes"] <= 5)


def test_digits_needs_no_download(backbone):
    result = run("Digits", backbone, method="SimpleCIL", split="b0_inc5").json
    assert result["image_passes"] == 1797 and result["final"] > 25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--method", "acmpa"], "Did you mean 'acmap'"),
        (["--method", "absent.py:X"], "Cannot read the method file"),
        (["--dataset", "cifar10O"], "Did you mean 'cifar100'"),
        (["--split", "5"], "like B0-Inc5"),
        (["--split", "B50-Inc10"], "the data has 8"),
        (["--set", "epocs=1"], "Did you mean 'epochs'"),
        (["--set", "epochs=0"], "epochs"),
        (["--set", "lr=nan"], "finite"),
        (["--set", "epochs"], "KEY=VALUE"),
        (["--seed", "-1"], "seeds"),
        (["--device", "cuda:99"], "not available"),
        (["--backbone", "./absent.safetensors"], "not a file"),
    ],
)
def test_a_mistake_exits_2_with_the_way_out(shapes, backbone, change, message):
    good = ["--method", "acmap", "--dataset", shapes, "--split", "B0-Inc2", "--backbone", backbone, *set_flags()]
    assert message in refusal("run", *good, *change)


def test_normalize_uses_the_backbones_own_statistics(shapes, backbone):
    engine = Engine.load(find_weights(str(backbone)), Encoding(image_size=16), Machine(device="cpu"))
    pixels = engine.decode(tasks_of(shapes)[0].test.images)
    torch.testing.assert_close(engine.encode(pixels, [None])[:, 0], engine.vit(pixels / 127.5 - 1))


def test_help_status_and_report_do_not_import_torch(shapes, backbone):
    run(shapes, backbone, "--out", "out")
    script = (
        "import sys; sys.modules['torch'] = None; from acmap.cli.main import app\n"
        "for command in (['--help'], ['status', 'out'], ['report', 'out']): app(command, standalone_mode=False)"
    )
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "1 done" in done.stdout and "index.html" in done.stdout


def test_the_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    ended = acmap("--version")
    assert (ended.code, ended.out) == (0, f"acmap {version}\n")
