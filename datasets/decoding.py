"""From an image file to the RGB picture that a viewer shows."""

import hashlib
import os
import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from acmap.support.errors import UserError

MAX_PIXELS = 170_000_000
# Naming the formats keeps Pillow from handing a disguised file to an outside program such as Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_OVERSHOOT = 1.25  # as resampling and sharpening leave in floats
# Keys of a decoded picture's `info`. The first release decoded a rescued one wrongly, so its runs must be renamed.
RANGE_USED, RESCUED = "acmap range used", "acmap rescued"


class BadImageError(UserError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def open_image(file: Path | IO[bytes]) -> Image.Image:
    """Read the header only."""
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def decode(path: Path, *, as_papers_do: bool = False, content: str = "") -> Image.Image:
    """`content` is the digest that the file had when it was checked, and must still have."""
    if not path.is_file():
        raise BadImageError(path, "not a file, or a link to nothing")
    try:
        with path.open("rb") as file:
            if content and not hashlib.file_digest(file, "sha256").hexdigest().startswith(content):
                raise BadImageError(path, "it has changed since the dataset was read. Run the command again")
            return decode_stream(file, path, as_papers_do=as_papers_do)
    except OSError as error:
        raise BadImageError(path, f"cannot be read ({error.strerror})") from None


def decode_stream(file: IO[bytes], path: Path, *, as_papers_do: bool = False) -> Image.Image:
    """The papers ignore EXIF orientation and transparency, so their datasets are read that way."""
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    if file.seek(0, os.SEEK_END) == 0:
        raise BadImageError(path, "the file is empty")
    try:
        with warnings.catch_warnings(action="ignore"), open_image(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadImageError(path, too_large)
            return image.convert("RGB") if as_papers_do else as_viewed(image)
    except Image.DecompressionBombError:
        raise BadImageError(path, too_large) from None
    except UnidentifiedImageError:
        raise BadImageError(path, "not an image kind that can be read; convert it to JPEG or PNG") from None
    except (BadImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise BadImageError(path, f"cannot be decoded ({error})") from None


def as_viewed(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """32-bit modes state no range, so take the smallest usual one that holds the values, stray ones aside."""
    stored = np.asarray(image, dtype=np.float32)
    values = np.nan_to_num(stored, posinf=0, neginf=0)
    ranges = {"I": (255, 65535), "F": (1, 255, 65535)}.get(image.mode, (65535,))
    highest = float(values.max())
    bulk = float(np.quantile(values, 0.99)) / _OVERSHOOT if image.mode == "F" else highest
    white = next((top for top in ranges if bulk <= top), highest)
    grey = (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
    shown_white = (stored == image.info.get("transparency", np.inf)) | (stored == np.inf)
    picture = Image.fromarray(np.where(shown_white, np.uint8(255), grey)).convert("RGB")
    picture.info[RANGE_USED] = highest / white
    if highest > white or shown_white.any() or np.isnan(stored).any():
        picture.info[RESCUED] = "+"
    return picture
