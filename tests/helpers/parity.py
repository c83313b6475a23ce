"""The backbone, images and tasks on which the authors' code was run."""

from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file
from tiny import make_engine, make_vit

from acmap.datasets.images import FileSample, Images
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Task

DATA = Path(__file__).parents[1] / "data"
PARITY = load_file(DATA / "parity.safetensors")


def under(prefix, file=PARITY):
    return {name.removeprefix(prefix): value for name, value in file.items() if name.startswith(prefix)}


def adapter_under(prefix, file=PARITY):
    return Adapter({name: value for name, value in under(prefix, file).items() if name.startswith("blocks.")})


def assert_matches(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def parity_engine():
    vit = make_vit()
    vit.load_state_dict(under("backbone."))
    return make_engine(vit)


def as_files(split, folder):
    samples = []
    for number, pixels in enumerate(PARITY[f"{split}.images"]):
        path = folder / f"{split}{number}.png"
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(path)
        samples.append(FileSample(str(path), path.name))
    return Images(samples)


def parity_tasks(folder):
    """The file's scores have a column for each class so far."""
    ends = [scores.shape[1] for _, scores in sorted(under("simplecil.scores.").items())]
    images, labels, tasks = as_files("train", folder), PARITY["train.labels"].long(), []
    for index, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):
        rows = ((labels >= first) & (labels < end)).nonzero()[:, 0]
        tasks.append(Task(index, end - first, images[rows.tolist()], labels[rows] - first))
    return tasks
