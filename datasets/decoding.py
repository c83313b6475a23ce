"""From an image file to the RGB picture that a viewer shows."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from acmap.support.errors import UserError

MAX_PIXELS = 170_000_000
# Naming the formats keeps Pillow from handing a disguised file to an outside program such as Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")


class BadImageError(UserError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def open_image(path: Path) -> Image.Image:
    """Read the header only."""
    Image.init()
    return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])


def decode(path: Path, *, as_papers_do: bool = False) -> Image.Image:
    """The papers ignore EXIF orientation and transparency, so their datasets are read that way."""
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        if not path.is_file():
            raise BadImageError(path, "not a file, or a link to nothing")
        if path.stat().st_size == 0:
            raise BadImageError(path, "the file is empty")
        with warnings.catch_warnings(action="ignore"), open_image(path) as image:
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
        values = np.asarray(image, dtype=np.float32)
        # 32-bit modes state no range, so take the smallest usual one that holds the values.
        ranges = {"I": (255, 65535), "F": (1, 255, 65535)}.get(image.mode, (65535,))
        white = next((top for top in ranges if values.max() <= top), values.max())
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
