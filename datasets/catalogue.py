"""The datasets known by name. All but CIFAR-100 and digits are the splits that APER's authors distribute."""

import os
from dataclasses import dataclass
from pathlib import Path

from acmap.support.files import cache_home
from acmap.support.names import squash

DIGITS = "digits"
_DRIVE = "https://drive.google.com/uc?id="


@dataclass(frozen=True)
class BuiltInDataset:
    name: str
    title: str
    archive: str
    url: str
    md5: str
    # Where it is unpacked, then where other toolboxes keep it.
    folders: tuple[str, ...]
    counts: tuple[int, int, int]  # classes, training images, test images
    aliases: tuple[str, ...] = ()
    needs_browser: bool = False
    pixels: str = ""  # `copies.pixels_digest` of the whole, where it is known


CATALOGUE = {
    entry.name: entry
    for entry in (
        BuiltInDataset(
            "cifar100",
            "CIFAR-100",
            "cifar-100-python.tar.gz",
            "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
            "eb9058c3a382ffc7106e4002c42a8d85",
            ("cifar100", "cifar-100-python"),
            (100, 50_000, 10_000),
            ("cifar", "cifar224"),
            pixels="5716bda397cdf9ea8c29",
        ),
        BuiltInDataset(
            "cub",
            "CUB",
            "cub.zip",
            _DRIVE + "1XbUpnWpJPnItt5zQ6sHJnsjPncnNLvWb",
            "85e342a2d5f941e740193602057df7a5",
            ("cub",),
            (200, 9_430, 2_358),
            ("cub200",),
        ),
        BuiltInDataset(
            "imagenet-r",
            "ImageNet-R",
            "imagenet-r.zip",
            _DRIVE + "1SG4TbiL8_DooekztyCVK8mPmfhMo8fkR",
            "730aa3fb9c7d2ec0b6381c6b23040681",
            ("imagenet-r",),
            (200, 24_000, 6_000),
            ("in-r",),
        ),
        BuiltInDataset(
            "imagenet-a",
            "ImageNet-A",
            "ina.zip",
            _DRIVE + "19l52ua_vvTtttgVRziCZJjal0TPE9f2p",
            "7f4aaf0b1532b7a0bd670822c152d3c5",
            ("imagenet-a",),
            (200, 5_981, 1_519),
            ("in-a",),
        ),
        BuiltInDataset(
            "vtab",
            "VTAB",
            "vtab.zip",
            _DRIVE + "1xUiwlnx4k0oDhYi26KL5KwrCAya-mvJ_",
            "a9c37bde6105a2516c900b0c33a437c1",
            ("vtab", "vtab-cil"),
            (50, 1_796, 8_619),
        ),
        BuiltInDataset(
            "objectnet",
            "ObjectNet",
            "objnet.tgz",
            "https://entuedu-my.sharepoint.com/:u:/g/personal/n2207876b_e_ntu_edu_sg/"
            "EZFv9uaaO1hBj7Y40KoCvYkBnuUZHnHnjMda6obiDpiIWw?e=4n8Kpy",
            "63ff7443a47bd682016a8ec59b8cc1bc",
            ("objectnet",),
            (200, 26_509, 6_628),
            ("objnet",),
            needs_browser=True,
        ),
        BuiltInDataset(
            "omnibenchmark",
            "OmniBenchmark",
            "omnibenchmark.zip",
            _DRIVE + "1AbCP3zBMtv_TDXJypOCnOgX8hJmvJm3u",
            "f1c30808a707f9197c6c811ea52e5cbb",
            ("omnibenchmark",),
            (300, 89_697, 5_985),
            ("omni",),
        ),
    )
}
NAMES = (*CATALOGUE, DIGITS)


def known_name(text: str) -> str | None:
    """The catalogue's name for `text`. A path such as `./cub` never matches."""
    if set(text) & set("/.+"):
        return None
    spellings = {squash(alias): name for name, entry in CATALOGUE.items() for alias in (name, *entry.aliases)}
    return {**spellings, DIGITS: DIGITS}.get(squash(text))


def data_folder(chosen: Path | None = None) -> Path:
    return (chosen or Path(os.environ.get("ACMAP_DATA") or cache_home() / "data")).expanduser().resolve()
