"""More images of a known class, `rename`, `forget` and `undo`; and a kill at any moment of a change."""

import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import pytest
from commands import ROOT, acmap, refusal
from lessons import LESSONS, answers, lesson
from tiny import SETTINGS, picture, write_classes

from acmap import Model, UserError
from acmap.methods.registry import BUILT_IN

V1 = ROOT / "tests" / "data" / "v1"


def pictures(label, numbers):
    return [picture(label, number) for number in numbers]


def test_two_uneven_parts_of_a_class_teach_simplecil_what_the_whole_does(backbone, questions):
    whole, parts = (Model(name, method="simplecil", backbone=backbone, settings=SETTINGS) for name in ("a", "b"))
    whole.learn({"ant": pictures(0, range(9)), "bee": pictures(1, range(4)), "cat": pictures(2, range(4))})
    parts.learn({"ant": pictures(0, range(2)), "bee": pictures(1, range(4))})
    parts.learn({"cat": pictures(2, range(4)), "ant": pictures(0, range(2, 9))})
    assert parts.classes == whole.classes and parts.inspect().classes == {"ant": 9, "bee": 4, "cat": 4}
    expected = [pytest.approx(dict(top), abs=1e-5) for top in answers(whole, questions)]
    assert [dict(top) for top in answers(parts, questions)] == expected


@pytest.mark.parametrize("name", [name for name, kind in BUILT_IN.items() if not kind.keeps_images])
def test_every_method_takes_known_classes_and_predicts_a_lone_one(backbone, name):
    model = Model("model", method=name, backbone=backbone, settings={**SETTINGS, "lr": 0.01, "projection": 64})
    model.learn(lesson(0), calibrate=False)
    model.learn({"bee": pictures(1, range(6, 12)), "dog": pictures(10, range(6))}, calibrate=False)
    # These two have a loss over all classes, so they learn a lone one by training, which takes more steps.
    longer = {"epochs": 20} if name in ("lwf", "ewc") else {}
    model = Model("model", settings=longer)
    model.learn(lesson(2), calibrate=False)
    found = list(model.predict("lesson2", top_k=9))
    assert sorted(label for label, _ in found[0].top) == ["ant", "bee", "cat", "dog", "fox"]
    assert "fox" in {each.label for each in found}


def test_a_lone_class_that_would_never_be_predicted_is_refused(model, monkeypatch):
    kind = BUILT_IN["acmap"]
    score = kind.score
    monkeypatch.setattr(kind, "score", lambda *given: (scores := score(*given)) - 9 * (scores == scores[:, -1:]))
    assert "fox is not predicted" in refusal("learn", "model", lesson(2)) and Model("model").classes == LESSONS[0]


def test_a_known_class_takes_an_image_that_it_still_gets_wrong(model):
    looks_like_a_bee = next(each for n in range(9) if next(model.predict(each := picture(1, n))).label == "bee")
    model.learn({"ant": [looks_like_a_bee]})
    assert model.inspect().classes["ant"] == 7 and next(model.predict(looks_like_a_bee)).label == "bee"


def test_the_same_images_are_not_learned_twice(model):
    assert "these very images" in refusal("learn", "model", "lesson0")
    write_classes(Path("lesson0"), ["yak", "zebu"], 3, first_label=7)
    ended = acmap("learn", "model", "lesson0", "--json")
    assert ended.json["learned"] == ["yak", "zebu"] and "Leaving out ant, bee, cat" in ended.err


def test_rename_changes_only_the_name(model, questions):
    model.learn({"bee": pictures(1, range(6, 9)), "dog": pictures(10, range(3))})
    before = answers(model, questions)
    assert acmap("rename", "model", "bee", "Wespe, grün", "--json").json["classes"][1] == "Wespe, grün"
    expected = [[(label.replace("bee", "Wespe, grün"), score) for label, score in top] for top in before]
    assert answers(model, questions) == expected and model.inspect().classes["Wespe, grün"] == 9
    assert "already" in refusal("rename", "model", "ant", "Cat") and "blank" in refusal("rename", "model", "ant", " ")
    assert "cat" in refusal("rename", "model", "cta", "lynx")


def test_forget_removes_an_answer_and_says_what_stays(model, questions):
    before = answers(model, questions)
    assert "learned from it stays" in acmap("forget", "model", "bee").out
    assert answers(model, questions) == [[each for each in top if each[0] != "bee"] for top in before]
    model.learn({"bee": pictures(20, range(4)), "dog": pictures(10, range(4))})
    assert model.inspect().classes == {"ant": 6, "cat": 6, "bee": 4, "dog": 4}
    for name in ("ant", "cat", "bee"):
        model.forget(name)
    assert "only class" in refusal("forget", "model", "dog")


def all_of(folder, questions):
    model = Model(folder)
    return list(model.predict(questions, top_k=9)), model.inspect().lessons


def adapter_of(folder):
    return Path(folder, "adapter", "adapter_model.safetensors").read_bytes()


CHANGES = {
    "learn": lambda model: model.learn({"ant": pictures(0, range(6, 9)), "yak": pictures(7, range(3))}),
    "rename": lambda model: model.rename("ant", "emmet"),
    "forget": lambda model: model.forget("ant"),
    "calibrate": lambda model: model.calibrate({"ant": pictures(0, range(20, 30))}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_undo_takes_back_one_change_whole(model, questions, change):
    assert "no change to undo" in refusal("undo", "model")
    model.learn(lesson(1))
    before = all_of("model", questions), adapter_of("model")
    CHANGES[change](model)
    assert all_of("model", questions) != before[0]
    assert acmap("undo", "model", "--json").json["undone"].startswith(change)
    assert (all_of("model", questions), adapter_of("model")) == before
    assert len(list(Path("model").glob("state-*"))) == 1 and "no change to undo" in refusal("undo", "model")


def was_killed(work, folder, at_step):
    """Do the work in a fork, which dies by SIGKILL just before its n-th write, move or removal in the folder."""
    if (child := os.fork()) == 0:
        steps = count(1)

        def watch(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            alters = writes or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "shutil.rmtree")
            if alters and folder in str(arguments[0]) and next(steps) == at_step:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(watch)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("change", [*CHANGES, "undo"])
def test_a_kill_at_any_step_leaves_the_earlier_model_or_the_new_one(model, questions, change):
    act = CHANGES.get(change, Model.undo)
    model.learn(lesson(1))
    act(Model(shutil.copytree("model", "changed")))
    whole = {folder: all_of(folder, questions) for folder in ("model", "changed")}
    left = set()
    for step in count(1):
        folder = shutil.copytree("model", f"victim{step}")
        if not was_killed(lambda folder=folder: act(Model(folder)), folder, step):
            break
        [same] = [name for name, expected in whole.items() if all_of(folder, questions) == expected]
        left.add(same)
        Model(folder).rename("bee", "wasp")  # The next change clears up.
        assert adapter_of(folder) == adapter_of(same) and len(list(Path(folder).glob("state-*"))) == 1
    assert left == set(whole)


def test_a_released_model_gains_all_but_the_calibration():
    model = Model(shutil.copytree(V1 / "models" / "acmap", "old"), backbone=V1 / "backbone")
    first, second, *_ = model.classes
    [before] = acmap("predict", "old", V1 / "picture.png", "--json", "--backbone", V1 / "backbone").json
    assert (before["probability"], before["unknown"]) == (None, None)
    assert "Calibration: none" in acmap("inspect", "old").out
    model.learn({first: pictures(0, range(4)), second: pictures(1, range(4))}, calibrate=False)
    assert model.inspect().classes[first] is None and model.evaluate({first: pictures(0, range(9, 12))}).images == 3
    model.undo()
    assert next(model.predict(V1 / "picture.png")).score == before["score"]
    model.rename(first, "renamed")
    model.forget(second)
    assert model.classes[0] == "renamed" and second not in model.classes


def test_a_change_by_another_process_is_not_overwritten(model):
    Model("model").forget("ant")
    with pytest.raises(UserError, match="Another process"):
        model.rename("bee", "wasp")
