"""The figures of models.md: more images of known classes, calibration, "unknown", and serving."""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import torch

from acmap import Model
from acmap.model.calibration import calibration_error

SETTINGS = {"image_size": 56, "crop_ratio": 1, "precision": "fp32", "epochs": 5, "batch_size": 8}
SETTINGS |= {"flip": False, "min_crop_area": 0.7}
TAUGHT_IMAGES = 50  # of each class
Images = dict[str, list[Path]]


def read(folder: Path, which: slice) -> Images:
    """In the order of their names' md5, since CIFAR's names sort a class by its subspecies."""
    return {
        each.name: sorted(each.iterdir(), key=lambda path: hashlib.md5(path.name.encode()).hexdigest())[which]
        for each in sorted(folder.iterdir())
    }


def lessons_of(images: Images, classes: int, which: slice) -> list[Images]:
    names = list(images)[:classes]
    return [{name: images[name][which] for name in names[start : start + 5]} for start in range(0, classes, 5)]


def taught(folder: Path, method: str, lessons: list[Images], *, calibrate: bool) -> Model:
    model = Model(folder, method=method, backbone="facebook/dinov2-small", settings=SETTINGS)
    done = len(model.inspect().lessons) if model.classes else 0
    for lesson in lessons[done:]:
        model.learn(lesson, calibrate=calibrate)
    return model


def auroc(known: list[float], others: list[float]) -> float:
    above = torch.tensor(known)[:, None] - torch.tensor(others)
    return float((above > 0).float().mean() + (above == 0).float().mean() / 2)


def halves(method: str, train: Images, scored: Images, out: Path) -> None:
    half = TAUGHT_IMAGES // 2
    ways = {
        "at once": lessons_of(train, 20, slice(None)),
        "in halves": lessons_of(train, 20, slice(half)) + lessons_of(train, 20, slice(half, None)),
    }
    for way, lessons in ways.items():
        model = taught(out / f"{method} {way}", method, lessons, calibrate=False)
        print(f"{method}, {way}: {model.evaluate({name: scored[name] for name in model.classes}).accuracy:.2f}%")


def calibration(method: str, train: Images, scored: Images, out: Path) -> None:
    model = taught(out / f"{method} calibrated", method, lessons_of(train, 50, slice(None)), calibrate=True)
    known = list(model.predict(path for name in model.classes for path in scored[name]))
    others = list(model.predict(path for name in scored if name not in model.classes for path in scored[name]))
    is_right = torch.tensor([Path(each.path).parent.name == each.label for each in known])
    probabilities = torch.tensor([each.probability for each in known], dtype=torch.float64)
    print(f"{method}: accuracy {is_right.double().mean():.2%}, ECE {calibration_error(probabilities, is_right):.3f}")
    for field in ("score", "probability"):
        area = auroc([getattr(each, field) for each in known], [getattr(each, field) for each in others])
        print(f"  AUROC of the {field}: {area:.3f}")
    for title, predictions in (("known", known), ("other", others)):
        print(f"  {title} classes called unknown: {sum(each.unknown for each in predictions) / len(predictions):.1%}")


def serving(method: str, scored: Images, out: Path) -> None:
    """The manual's serve.py beside `acmap predict`, on the model that `calibration` taught."""
    folder, onnx, script = out / f"{method} calibrated", out / f"{method}.onnx", out / "serve.py"
    model = Model(folder)
    model.export(onnx)
    manual = (Path(__file__).parents[1] / "models.md").read_text()
    script.write_text(re.findall(r"(# serve\.py\n.*?)```", manual, re.DOTALL)[0])
    paths = [path for name in model.classes for path in scored[name][:4]]

    def timed(*arguments: str | Path) -> str:
        seconds = []
        for _ in range(3):
            started = time.perf_counter()
            printed = subprocess.check_output([sys.executable, "-P", *arguments], text=True)
            seconds.append(time.perf_counter() - started)
        print(f"  {median(seconds):.1f} s")
        return printed

    print(f"{method}: serve.py and then predict, on {len(paths)} images")
    served = [json.loads(line) for line in timed(script, onnx, *paths).splitlines()]
    predicted = json.loads(timed("-m", "acmap", "predict", folder, *paths, "--json"))
    pairs = list(zip(served, predicted, strict=True))
    print(f"  {sum(ours['label'] == theirs['label'] for ours, theirs in pairs)} labels agree")
    print(f"  scores differ by at most {max(abs(ours['score'] - theirs['score']) for ours, theirs in pairs):.0e}")
    print(f"  the file has {onnx.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path, help="CIFAR-100 as train/CLASS/ and test/CLASS/")
    parser.add_argument("method")
    parser.add_argument("--validation", action="store_true", help="score training images that were not taught")
    parser.add_argument("--out", type=Path, default=Path("out/models"))
    given = parser.parse_args()
    train = read(given.cifar / "train", slice(TAUGHT_IMAGES))
    scored = (
        read(given.cifar / "train", slice(-100, None)) if given.validation else read(given.cifar / "test", slice(None))
    )
    calibration(given.method, train, scored, given.out)
    halves(given.method, train, scored, given.out)
    serving(given.method, scored, given.out)
