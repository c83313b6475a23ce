"""Scenarios through methods, metrics, suites and the report."""

import csv
from pathlib import Path

import pytest
import torch
from commands import ROOT, acmap, numbers_in, results_in, run, work_here, write_suite
from scenarios import DOMAINS, write_domains, write_scenarios
from tiny import SETTINGS, make_engine, trained, write_classes
from trees import opened
from user_methods import UserFile

import acmap as library
from acmap.benchmarks import metrics
from acmap.datasets.images import Images, PackedSample
from acmap.datasets.tasks import Labelled, Selection, TaskData, make_tasks
from acmap.engine.loading import Feeder
from acmap.methods.registry import BUILT_IN

EXAMPLES = ("first_session.py:FirstSession", "largest_magnitude.py:LargestMagnitude", "distilled.py:Distilled")


def table(name, out="out"):
    return list(csv.DictReader(Path(out, "report", "tables", f"{name}.csv").read_text().splitlines()))


class Newest(library.Method):
    """Answers with the newest task's first row."""

    remembers = ("rows", "first")

    def setup(self):
        self.rows = self.first = 0

    def learn(self, task):
        self.first, self.rows = self.rows, self.rows + task.classes

    def score(self, images):
        return torch.eye(self.rows)[[self.first] * len(images)]


def test_the_metrics_of_a_method_whose_answers_are_known(backbone):
    for name, train, test in (("a", 101, 1), ("b", 20, 3), ("c", 19, 4), ("d", 2, 2)):
        write_classes(Path("data/train"), [name], train)
        write_classes(Path("data/test"), [name], test, first_number=500)
    result = library.run(Newest, "data", "2,2", backbone=backbone, settings={"image_size": 16, "shuffle": False})
    assert [task.per_task for task in result.tasks] == [[25], [0, pytest.approx(400 / 6)]]
    assert (result.final, result.fall, result.backward_transfer, result.harmonic_mean) == (40, -15, -25, 0)
    assert result.groups == pytest.approx({"many": 0, "some": 0, "few": 400 / 6, "base": 0, "later": 400 / 6})
    assert result.model_copy(update={"groups": {"base": 60, "later": 30}}).harmonic_mean == pytest.approx(40)


def test_classes_are_grouped_by_their_training_images():
    labels, predicted = torch.tensor([0, 1, 1, 2, 2, 3]), torch.tensor([0, 1, 0, 0, 0, 0])
    groups = metrics.by_group(predicted, labels, torch.tensor([101, 100, 20, 19]), base=[0, 1])
    assert groups == pytest.approx({"many": 100, "some": 25, "few": 0, "base": 200 / 3, "later": 0})


def test_a_row_of_a_later_domain_counts_for_its_class(backbone):
    write_domains()
    result = library.run(Newest, "domains", "domains", backbone=backbone, settings=SETTINGS | DOMAINS["settings"])
    assert [task.top1 for task in result.tasks] == pytest.approx([100 / 3] * 3)
    assert result.per_class == [100, 0, 0] and [task.classes for task in result.tasks] == [3, 3, 3]


@pytest.mark.parametrize("name", ["simplecil", "ranpac"])
def test_a_known_class_is_learned_as_if_all_its_images_came_at_once(name):
    write_domains()
    dataset, engine = opened("domains", **DOMAINS["settings"]), make_engine()
    tasks, test = make_tasks(dataset, "domains", 0, Selection(shuffle=False)), Labelled.from_classes(dataset.test)
    method, everything = trained(name, tasks, engine=engine), Labelled.from_classes(dataset.train)
    scores = method.bench.rows.best(method.score(test.images), 3)
    if name == "simplecil":
        expected = trained(name, [TaskData(0, 0, dataset.classes, everything, test)], engine=engine).score(test.images)
    else:
        x, x_test = (
            method.expand(engine.encode(e.images, [method.adapter])[:, 0]).double() for e in (everything, test)
        )
        gram = x.T @ x + method.penalty * torch.eye(x.shape[1])
        expected = (x_test @ torch.linalg.solve(gram, x.T @ torch.eye(3).double()[everything.labels])).float()
    assert torch.allclose(scores, expected, atol=1e-3)


def test_every_method_runs_on_domains(backbone):
    write_domains()
    methods = [*BUILT_IN, *(f"{ROOT}/examples/{example}" for example in EXAMPLES)]
    small = {"lr": 0.01, "epochs": 1, "projection": 64, "align_epochs": 1}
    work_here(write_suite("suite.toml", backbone, [DOMAINS], methods, small))
    results = results_in("out")
    assert len(results) == len(methods) and {len(result["per_class"]) for result in results} == {3}


def test_a_run_on_domains_resumes(backbone, tmp_path):
    write_domains()
    mine = UserFile(tmp_path)
    options = {"method": mine["Raises"], "split": "domains", **DOMAINS["settings"]}
    assert run("domains", backbone, "--out", "out", **options).code == 1
    mine.mended.touch()
    for out in ("out", "whole"):
        assert run("domains", backbone, "--out", out, **options).code == 0
    assert numbers_in("out") == numbers_in("whole")


def test_each_scenario_is_counted_and_has_a_column_of_its_own(shapes, backbone, no_figures):
    write_scenarios(shapes, backbone, ["simplecil", "acmap"], seeds=[1, 2])
    forecast = acmap("sweep", "suite.toml", "--dry-run", "--json").json
    made = acmap("sweep", "suite.toml", "--out", "out", "--json").json["image_passes"]
    assert made == pytest.approx(forecast["image_passes"], rel=0.02)  # After a lone class, merging may round or not.
    columns = {row["dataset"] for row in table("main")}
    assert len(columns) == 8 and {row["seeds"] for row in table("main")} == {"2"}
    tails = {"shapes B4-Inc2, ordered tail 0.25", "shapes B4-Inc2, shuffled tail 0.25"}
    assert {row["dataset"] for row in table("long-tail")} == tails
    assert {row["dataset"] for row in table("few-shot")} == {"shapes B4-Inc2, 2-shot"}
    assert library.load_results("out").to_frame()["backward_transfer"].notna().all()


def test_each_scenario_is_tuned_on_its_own(shapes, backbone, no_figures):
    grid = {"name": "acmap", "grid": {"early_stop": [0, 5]}}
    work_here(write_scenarios(shapes, backbone, [grid], settings={"evaluate_on": "val"}))
    acmap("report", "out")
    work_here("out/report/best.toml", "final")
    acmap("report", "final")
    best = {row["dataset"].removesuffix(" (validation)"): row for row in table("tuning") if row["best"] == "True"}
    ran = {row["dataset"]: row for row in table("main", "final")}
    assert len(best) == len(results_in("final")) == 8 and best.keys() == ran.keys()
    stops = library.load_results("final").to_frame()["early_stop"]
    assert sorted(stops) == sorted(int(row["early_stop"]) for row in best.values())


def test_the_built_in_suites_can_be_planned():
    for suite, runs in (("scenarios", 10), ("fewshot", 3)):
        assert acmap("sweep", suite, "--dry-run", "--method", "acmap", "--seed", "1", "--json").json["runs"] == runs


def test_small_images_of_several_sizes_can_share_a_batch_on_a_device(shapes):
    samples = list(opened(shapes).train[0][:2])
    for side in (4, 8):
        Path(f"{side}.bin").write_bytes(bytes([10 * side]) * 3 * side**2)
        samples.append(PackedSample(f"{side}.bin", str(side), 0, side))
    engine = make_engine()
    feeder = Feeder(engine.framing, engine.device, 0, resize_on_device=True)
    for batch in (samples, samples[2:]):
        assert torch.equal(torch.cat(list(feeder.framed(batch, 8))), engine.decode(Images(batch)))
