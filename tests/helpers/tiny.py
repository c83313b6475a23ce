"""A tiny ViT and generated images, for tests that need no download."""

import json
import zipfile

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.models.vision_transformer import VisionTransformer

from acmap.datasets.sources import open_dataset
from acmap.datasets.splits import Split
from acmap.datasets.tasks import Selection, make_tasks
from acmap.engine.cache import Cache
from acmap.engine.settings import Encoding, Machine
from acmap.engine.task import Task
from acmap.engine.torch_engine import Engine
from acmap.engine.workbench import Workbench
from acmap.methods.base import create, teach
from acmap.methods.registry import find_method
from acmap.support.documents import take

SETTINGS = {"image_size": 16, "epochs": 2, "batch_size": 8, "rank": 4, "lr": 0.3, "min_crop_area": 0.7}


def make_vit(seed=0, **options):
    torch.manual_seed(seed)
    options = {"depth": 3, "patch_size": 4, **options}
    vit = VisionTransformer(img_size=4 * options["patch_size"], embed_dim=24, num_heads=3, num_classes=0, **options)
    for parameter in vit.parameters():
        if parameter.dim() == 2:
            torch.nn.init.normal_(parameter, std=0.15)
    # A faint residual stream, as pretrained ViTs have, lets a few steps of training change the predictions.
    for name, parameter in vit.named_parameters():
        if ".proj." in name or ".fc2." in name or name in ("pos_embed", "cls_token"):
            parameter.data *= 0.03
    return vit


def save_backbone(folder, seed=0, **options):
    folder.mkdir(parents=True)
    save_file(make_vit(seed, **options).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"num_heads": 3, "image_mean": 0.5, "image_std": 0.5}))
    return folder


def make_engine(vit=None, encoding=None, **machine):
    encoding = encoding or Encoding(image_size=16, crop_ratio=1, normalize=False, precision="fp32")
    return Engine(vit or make_vit(), "tiny", encoding, Machine(**{"device": "cpu", "compile": False, **machine}))


def picture(label, number, side=16):
    """A class's own blocky pattern under enough noise that methods make mistakes."""
    pattern = np.random.default_rng(label).uniform(60, 200, (2, 2, 3)).repeat(side // 2, 0).repeat(side // 2, 1)
    noise = np.random.default_rng([label, number]).normal(0, 70, pattern.shape)
    return Image.fromarray((pattern + noise).clip(0, 255).astype(np.uint8))


def write_classes(folder, names, count, first_label=0, first_number=0):
    for label, name in enumerate(names, first_label):
        (folder / name).mkdir(parents=True)
        for number in range(first_number, first_number + count):
            picture(label, number).save(folder / name / f"img{number:03}.png")
    return folder


def write_dataset(folder, classes=6, train=6, test=4, first_label=0):
    names = [f"class{label:02}" for label in range(classes)] if isinstance(classes, int) else classes
    write_classes(folder / "train", names, train, first_label)
    write_classes(folder / "test", names, test, first_label, first_number=500)
    return folder


def zip_folder(folder, archive, inside=""):
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in sorted(folder.rglob("*")):
            zipped.write(path, f"{inside}{path.relative_to(folder)}")
    return archive


def tasks_of(folder, split="B0-Inc2", seed=1993):
    return make_tasks(open_dataset(str(folder), folder.parent), Split.parse(split), seed, Selection())


def make_method(name, engine=None, cache=None, seed=1993, **settings):
    kind = find_method(name).kind
    bench = Workbench(engine or make_engine(), cache or Cache(), seed)
    return create(kind, take(kind.Settings, {**SETTINGS, "projection": 64, **settings}), bench)


def trained(name, tasks, **options):
    method = make_method(name, **options)
    for task in tasks:
        teach(method, Task.of(task))
    return method
