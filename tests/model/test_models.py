"""Models that last: `learn`, `predict` and acmap.Model."""

import csv
import io
import json
import os
import re
import shutil
from itertools import count, islice
from pathlib import Path

import forked
import numpy as np
import pytest
import torch
from commands import acmap, refusal, set_flags
from lessons import LESSONS, answers, lesson
from peft import PeftModel
from PIL import Image
from tiny import SETTINGS, picture, save_backbone, write_classes
from user_methods import UserFile

from acmap import Model, UserError, load_backbone
from acmap.methods.registry import BUILT_IN
from acmap.model import storage as model_files

# LwF and EWC learn the last lesson's lone class by training, which takes more steps.
VARIANTS = [
    (name, {"lr": 0.01, "epochs": 20 if name in ("lwf", "ewc") else 2})
    for name, kind in BUILT_IN.items()
    if not kind.keeps_images
]
VARIANTS += [("acmap-bank", {"max_gap": -9, "head": "whitened", "adapter": "lora"})]


def test_three_processes_teach_what_one_does(backbone, questions):
    settings = [{**SETTINGS, "projection": 64, **more} for _, more in VARIANTS]
    together = [
        Model(f"together{n}", method=name, backbone=backbone, settings=settings[n])
        for n, (name, _) in enumerate(VARIANTS)
    ]
    # Each process teaches one lesson to every model, because starting one takes seconds.
    script = "from acmap.cli.main import app\nfor command in commands: app(command, standalone_mode=False)"
    for number in range(3):
        folder, commands = lesson(number), []
        for n, (name, _) in enumerate(VARIANTS):
            together[n].learn(folder, calibrate=False)
            first = ["--method", name, "--backbone", str(backbone), *set_flags(**settings[n])]
            commands.append(["learn", f"apart{n}", str(folder), "--no-calibrate", *(first if number == 0 else [])])
        (process := forked.start(exec, script, {"commands": commands})).join()
        assert process.exitcode == 0
        shutil.rmtree(folder)
    for n, one in enumerate(together):
        assert one.classes == [name for names in LESSONS for name in names]
        assert answers(Model(f"apart{n}"), questions) == answers(one, questions)


def test_table_csv_and_json_agree(model, questions):
    model.learn(lesson(1))
    as_json = acmap("predict", "model", questions, "--json", "--top-k", "99").json
    as_csv = list(csv.DictReader(io.StringIO(acmap("predict", "model", questions, "--csv", "--top-k", "5").out)))
    table = acmap("predict", "model", questions / "a" / "img050.png").out.splitlines()
    assert [each["path"] for each in as_json] == sorted(map(str, questions.glob("*/*")))
    assert [row["label"] for row in as_csv] == [t["label"].replace("=", "'=") for each in as_json for t in each["top"]]
    assert table[1].split()[2:] == [as_json[0]["label"], as_json[0]["path"]]
    scores = [top["score"] for top in as_json[0]["top"]]
    assert scores == sorted(scores, reverse=True) and as_json[0]["score"] == scores[0]


def test_it_names_its_own_training_images(model):
    found = [(Path(each.path).parent.name == each.label) for each in model.predict("lesson0")]
    assert sum(found) >= 12 and len(found) == 18


def test_paths_pictures_and_tensors_are_alike(model, backbone, questions):
    files = sorted(questions.glob("*/*"))
    pictures = [Image.open(file) for file in files]
    batch = torch.stack([torch.from_numpy(np.array(each)).permute(2, 0, 1) for each in pictures])
    expected = answers(model, files)
    assert all(answers(model, given) == expected for given in (questions, pictures, batch, batch / 255, list(batch)))
    in_memory = Model("other", backbone=backbone, settings=SETTINGS)
    in_memory.learn({name: [picture(label, n) for n in range(6)] for label, name in enumerate(LESSONS[0])})
    assert answers(in_memory, files) == expected
    for wrong in (batch / 64 - 2, batch[0, 0], np.zeros((16, 16, 3))):
        with pytest.raises(UserError, match="tensor"):
            answers(model, wrong)


def test_predicting_streams(model):
    made = count()
    endless = (picture(0, next(made)) for _ in count())
    assert len(list(islice(model.predict(endless), 5))) == 5 and next(made) <= 512


def test_the_folder_holds_json_and_safetensors_and_does_not_grow_with_images(model, backbone):
    Model("larger", backbone=backbone, settings=SETTINGS).learn(write_classes(Path("many"), LESSONS[0], 40))
    small, large = ([path for path in Path(name).rglob("[!.]*") if path.is_file()] for name in ("model", "larger"))
    names = {re.sub("-[0-9a-f]{8}", "", str(path.relative_to("model"))) for path in small}
    assert names == {
        "model.json",
        "state-1.safetensors",
        "adapter/adapter_config.json",
        "adapter/adapter_model.safetensors",
    }
    assert sum(path.stat().st_size for path in large) - sum(path.stat().st_size for path in small) < 1000


def test_peft_loads_the_merged_adapter(model, backbone):
    model.learn(lesson(1))
    state = model_files.read_state(Path("model"), model_files.read_description(Path("model")))
    loaded = PeftModel.from_pretrained(load_backbone(str(backbone), 16), "model/adapter")
    found = loaded.get_base_model().blocks[2].bottleneck_up["default"].weight
    assert torch.equal(found, state["merged"].weights["blocks.2.up.weight"]) and found.abs().sum() > 0


@pytest.mark.parametrize("step", ["acmap.model.lessons.teach", "acmap.model.storage.write_stored"])
def test_an_interrupted_learn_leaves_the_earlier_model(model, questions, monkeypatch, step):
    def interrupt(*_):
        raise KeyboardInterrupt

    before, folder = answers(model, questions), lesson(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(step, interrupt)
        model.learn(folder)
    assert answers(Model("model"), questions) == answers(model, questions) == before
    assert model.learn(folder) == LESSONS[1] and len(list(Path("model").glob("state-*"))) == 2


def test_a_model_moves_with_its_backbone(backbone, questions):
    shutil.copytree(backbone, "here")
    Model("model", backbone="here", settings=SETTINGS).learn(lesson(0))
    Path("here").rename("there")
    Path("model").rename("moved")
    assert "--backbone" in refusal("predict", "moved", questions)
    assert acmap("learn", "moved", lesson(1), "--backbone", "there", "--set", "epochs=1").code == 0
    assert len(acmap("predict", "moved", questions, "--json").json) == 9


def test_what_a_model_refuses(model, questions):
    before, new = Path("model/model.json").read_text(), lesson(1)
    assert "already knows Bee" in refusal("learn", "model", write_classes(Path("again"), ["Bee", "yak"], 1))
    assert "other weights" in refusal("learn", "model", new, "--backbone", save_backbone(Path("other"), seed=1))
    assert "method is acmap" in refusal("learn", "model", new, "--method", "ease")
    assert "rank=4" in refusal("learn", "model", new, "--set", "rank=8")
    assert "not empty" in refusal("learn", questions, new)
    assert "no file or folder" in refusal("predict", "model", "absent.png")
    assert "no model" in refusal("predict", "absent", questions)
    assert Path("model/model.json").read_text() == before
    Model("model").learn(new)
    with pytest.raises(UserError, match="Another process"):
        model.learn(lesson(2))
    Path("model", json.loads(Path("model/model.json").read_text())["state_file"]).write_bytes(b"")
    assert "damaged" in refusal("predict", "model", questions)
    Path("model/model.json").write_text(before.replace('"version":2', '"version":3'))
    assert "newer format" in refusal("predict", "model", questions)


def test_a_model_never_runs_a_file_that_it_only_names(backbone, questions, tmp_path):
    method = UserFile(tmp_path)["Gated"]
    Model("model", method=method, backbone=backbone, settings=SETTINGS).learn(lesson(0))
    assert "--method FILE.py:Gated" in refusal("predict", "model", questions)
    assert len(acmap("predict", "model", questions, "--method", method, "--json").json) == 9
    description = json.loads(Path("model/model.json").read_text())
    Path("model/model.json").write_text(json.dumps({**description, "method": method, "method_is_file": False}))
    assert "--method" in refusal("predict", "model", questions)


def test_an_open_model_follows_another_process(model, questions):
    opened = Model("model")
    model.learn(lesson(1))
    assert answers(opened, questions) == answers(model, questions) and len(opened.classes) == 5


def test_a_state_without_its_description_is_never_removed(model, backbone):
    Path("model/model.json").unlink()
    shutil.rmtree("model/adapter")
    [state] = Path("model").glob("state-*")
    assert "no model.json" in refusal("learn", "model", lesson(1), "--backbone", backbone, *set_flags())
    assert state.exists()


@pytest.mark.parametrize(("old", "new"), [(',"bee"', ""), ('["ant",', '["ant"],['), ('"acmap"', '"ease"')])
def test_a_description_that_disagrees_with_its_state(model, questions, old, new):
    Path("model/model.json").write_text(before := Path("model/model.json").read_text().replace(old, new))
    assert "model" in refusal("predict", "model", questions) and "model" in refusal("learn", "model", lesson(1))
    assert Path("model/model.json").read_text() == before


def test_every_file_follows_the_umask(backbone):
    usual = os.umask(0o027)
    try:
        Model("model", backbone=backbone, settings=SETTINGS).learn(lesson(0))
    finally:
        os.umask(usual)
    assert {path.stat().st_mode & 0o777 for path in Path("model").rglob("[!.]*.*")} == {0o640}


def test_too_little_memory_is_said_plainly(model, monkeypatch):
    monkeypatch.setattr("acmap.engine.torch_engine.Engine.optimise", lambda *_: torch.empty(2**50))
    assert "too little memory" in refusal("learn", "model", lesson(1)) and len(Model("model").classes) == 3


def test_a_home_that_cannot_be_written_in(backbone, shapes, monkeypatch):
    Path("home").touch()  # A file in its place stops root too.
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("home").absolute()))
    assert acmap("learn", "model", shapes, "--backbone", backbone, *set_flags()).code == 0
    assert "XDG_CACHE_HOME" in refusal("data", "verify", "digits")
    assert "Cannot write in" in refusal("learn", "home/model", shapes, "--backbone", backbone, *set_flags())


def test_a_bound_that_keeps_images_is_no_model(backbone):
    assert "keeps old images" in refusal("learn", "model", lesson(0), "--backbone", backbone, "--method", "joint")


def test_a_lesson_of_one_class_says_that_it_trains_nothing(model):
    assert "trains nothing" in acmap("learn", "model", lesson(2)).err
