"""Rebuild the two samples of docs/results.md, in samples/.

    python docs/scripts/make_samples.py cifar100-mini
    python docs/scripts/make_samples.py vtab-mini FOLDER

The first downloads CIFAR-100. The second looks for its images by name anywhere below FOLDER, in which you have
unpacked RESISC45, DTD, Oxford-IIIT Pet, EuroSAT (RGB) and Oxford Flowers-102.
"""

import hashlib
import pickle
from pathlib import Path

import typer
from PIL import Image

from acmap.datasets.catalogue import CATALOGUE, data_folder
from acmap.datasets.download import fetch
from acmap.datasets.readers.packed import find_cifar

SAMPLES = Path(__file__).parents[2] / "samples"
SHORT_SIDE = 224
app = typer.Typer(add_completion=False)


def save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)


@app.command("cifar100-mini")
def cifar100_mini(out: Path = SAMPLES) -> None:
    """Of each class, the 50 training and 20 test images whose file names have the smallest md5."""
    folder = find_cifar(fetch(CATALOGUE["cifar100"], data_folder()))
    files = {name: pickle.loads((folder / name).read_bytes(), encoding="latin1") for name in ("meta", "train", "test")}
    for split, count in (("train", 50), ("test", 20)):
        names, labels, rows = (files[split][key] for key in ("filenames", "fine_labels", "data"))
        by_md5 = sorted(range(len(names)), key=lambda at: hashlib.md5(names[at].encode()).hexdigest())
        for label, name in enumerate(files["meta"]["fine_label_names"]):
            for at in [at for at in by_md5 if labels[at] == label][:count]:
                picture = Image.fromarray(rows[at].reshape(3, 32, 32).transpose(1, 2, 0))
                save(picture, out / "cifar100-mini" / split / name / names[at])


@app.command("vtab-mini")
def vtab_mini(folder: Path, out: Path = SAMPLES) -> None:
    """The images that vtab-mini.txt lists, at most 224 px on the short side. The pets are squashed to squares."""
    found = {path.name: path for path in folder.rglob("*.jpg")}
    wanted = []
    for line in Path(__file__).with_name("vtab-mini.txt").read_text().splitlines()[1:]:
        name, start, *numbers = line.split(" | ")
        wanted += [
            (split, name, f"{start}{n}.jpg")
            for split, some in zip(("train", "test"), numbers, strict=True)
            for n in some.split()
        ]
    if missing := [file for _, _, file in wanted if file not in found]:
        raise typer.BadParameter(f"{folder} lacks {len(missing)} of the images, such as {missing[0]}.")
    for split, name, file in wanted:
        picture = Image.open(found[file]).convert("RGB")
        scale = min(1, SHORT_SIDE / min(picture.size))
        size = (SHORT_SIDE, SHORT_SIDE) if "-pets-" in name else tuple(round(side * scale) for side in picture.size)
        save(picture.resize(size, Image.Resampling.BICUBIC), out / "vtab-mini" / split / name / file)


if __name__ == "__main__":
    app()
