"""`evaluate`, `inspect`, probabilities and "unknown"."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from commands import acmap, refusal, set_flags
from lessons import LESSONS, lesson
from tiny import picture, write_classes, zip_folder

from acmap import Model
from acmap.model import lessons
from acmap.model.calibration import Calibration, calibration_error


@pytest.fixture
def checks(model):
    model.learn(lesson(1))
    write_classes(Path("checks"), LESSONS[0], 7, first_number=50)
    write_classes(Path("checks"), LESSONS[1], 4, first_label=10, first_number=50)
    return write_classes(Path("checks"), ["stranger"], 3, first_label=30)


def test_evaluate_counts_what_predict_answers(model, checks):
    pairs = [(Path(each.path).parent.name, each.label) for each in model.predict(checks)]
    found = acmap("evaluate", "model", checks, "--json").json

    def accuracy(names):
        right = [true == answer for true, answer in pairs if true in names]
        return {"images": len(right), "accuracy": pytest.approx(100 * sum(right) / len(right))}

    assert {key: found[key] for key in ("images", "accuracy")} == accuracy(model.classes) and found["images"] == 29
    assert found["by_class"] == {name: accuracy([name]) for name in model.classes}
    assert found["by_lesson"] == [accuracy(names) for names in LESSONS[:2]]
    mistakes = Counter(pair for pair in pairs if pair[0] not in (pair[1], "stranger"))
    assert mistakes and {(each["true"], each["predicted"]): each["images"] for each in found["confusions"]} == mistakes
    assert found["untaught_classes"] == {"stranger": 3}
    assert f"Accuracy: {found['accuracy']:.2f}% of 29" in acmap("evaluate", "model", checks).out


def test_evaluate_reads_archives_tables_and_only_a_test_split(model, checks):
    expected = model.evaluate(checks)
    assert model.evaluate(zip_folder(checks, Path("checks.zip"))) == expected
    Path("flat").mkdir()
    rows = ["image,label"]
    for number, path in enumerate(sorted(checks.glob("*/*"))):
        Path("flat", f"{number}.png").hardlink_to(path)
        rows.append(f"{number}.png,{path.parent.name}")
    Path("flat/labels.csv").write_text("\n".join(rows), encoding="utf-8")
    assert model.evaluate("flat").by_class == expected.by_class
    write_classes(Path("split/train"), [*model.classes, "stranger"], 2)
    checks.rename("split/test")
    assert model.evaluate("split") == expected


def test_evaluate_shows_what_the_last_lesson_cost(model, checks):
    previous = model.evaluate(checks, previous=True)
    model.undo()
    assert previous == model.evaluate(checks) and previous.images == 21
    assert "knows none" in refusal("evaluate", "model", "lesson1")


def test_inspect(model):
    model.learn({"bee": [picture(1, 40)], "dog": [picture(10, number) for number in range(3)]})
    found = acmap("inspect", "model", "--json").json
    assert found["classes"] == {"ant": 6, "bee": 7, "cat": 6, "dog": 3} and found["lessons"][1] == {"bee": 1, "dog": 3}
    assert (found["method"], found["settings"]["rank"], found["undo"]) == ("acmap", 4, "learn bee, dog")
    [state] = Path("model").glob("state-2-*")
    assert found["state_bytes"] == state.stat().st_size
    assert "Lesson 2: bee, dog" in acmap("inspect", "model").out and "no model" in refusal("inspect", "absent")


def scores_of_known_odds(images, seed):
    """Scores whose softmax at a temperature of 0.1 is the true chance of each label."""
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(images, 20, generator=generator)
    return logits / 10, torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]


def test_calibration_finds_the_true_temperature_and_keeps_its_allowance():
    calibration = Calibration.of(*scores_of_known_odds(3000, 0)).joined(Calibration.of(*scores_of_known_odds(3000, 1)))
    scores, labels = scores_of_known_odds(9000, 2)
    assert calibration.temperature == pytest.approx(0.1, rel=0.05)
    assert calibration_error(calibration.probabilities(scores).amax(1), scores.argmax(1) == labels) < 0.02
    for share in (0, 0.05, 0.3):
        rejected = scores.amax(1) < calibration.least_known_score(share)
        assert float(rejected.float().mean()) == pytest.approx(share, rel=0.15)


def test_the_calibration_error_by_hand():
    probabilities, is_right = torch.tensor([0.9, 0.9, 0.5, 1.0], dtype=torch.float64), torch.tensor([1, 0, 1, 1]) > 0
    assert calibration_error(probabilities, is_right) == pytest.approx((2 * 0.4 + 0.5 + 0) / 4)


def test_calibration_scores_images_that_its_copy_never_learned_and_changes_no_score(backbone, questions, monkeypatch):
    teach, score, learned, scored = lessons.teach, lessons.Scorer.scores_and_labels, [], []
    monkeypatch.setattr(
        lessons, "teach", lambda method, task: learned.append(task.images.samples) or teach(method, task)
    )
    monkeypatch.setattr(lessons.Scorer, "scores_and_labels", lambda *given: scored.append(given[1]) or score(*given))
    folder, common = lesson(0), ["--backbone", backbone, *set_flags()]
    acmap("learn", "with", folder, *common)
    held_out = {sample for samples in scored[0].values() for sample in samples}
    assert len(held_out) == 6 and set(learned[1]) - set(learned[0]) == held_out
    acmap("learn", "without", folder, "--no-calibrate", *common)
    calibrated, plain = (acmap("predict", name, questions, "--json") for name in ("with", "without"))
    assert [each["top"] for each in calibrated.json] == [each["top"] for each in plain.json]
    assert all(1 / 3 <= each["probability"] <= 1 for each in calibrated.json) and "no calibration" in plain.err


def test_the_user_chooses_the_share_that_is_called_unknown(model):
    many = write_classes(Path("many"), LESSONS[0], 40, first_number=100)
    assert acmap("calibrate", "model", many, "--json").json == {"calibration_images": 120}
    for share in (0, 0.05, 0.5):
        assert sum(each.unknown for each in Model("model").predict(many, unknown_share=share)) == 120 * share
    assert acmap("predict", "model", many, "--unknown-share", 0.5).out.count("unknown") == 60
    assert "write 0.05" in refusal("predict", "model", many, "--unknown-share", 5)
