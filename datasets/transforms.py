"""The protocol's crops and resizing: by Pillow, or for a batch of small images on the device."""

import math
import random
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

_ASPECT_RATIOS = (3 / 4, 4 / 3)
Crop = tuple[int, int, int, int, bool]  # left, top, width, height, flipped


@dataclass(frozen=True)
class Augmentation:
    """A random resized crop and a horizontal flip."""

    min_crop_area: float
    flip: bool

    def draw(self, width: int, height: int, rng: random.Random) -> Crop:
        flipped = rng.random() < 0.5 and self.flip
        narrowest, widest = _ASPECT_RATIOS
        for _ in range(10):
            area = width * height * rng.uniform(self.min_crop_area, 1)
            ratio = math.exp(rng.uniform(math.log(narrowest), math.log(widest)))
            w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < w <= width and 0 < h <= height:
                return rng.randint(0, width - w), rng.randint(0, height - h), w, h, flipped
        w, h = min(width, round(height * widest)), min(height, round(width / narrowest))
        return (width - w) // 2, (height - h) // 2, w, h, flipped


@dataclass(frozen=True)
class Framing:
    """How any picture becomes a square of side `size`."""

    size: int
    crop_ratio: float

    def _resized(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The size after resizing the short side, and the corner of the centre crop."""
        short = round(self.size / self.crop_ratio)
        w, h = (short, int(short * height / width)) if width <= height else (int(short * width / height), short)
        return w, h, round((w - self.size) / 2), round((h - self.size) / 2)

    def centre(self, image: Image.Image) -> Image.Image:
        w, h, left, top = self._resized(*image.size)
        if max(w, h) > 100 * self.size:  # Enlarging the whole of a thin strip could take gigabytes.
            scale = image.width / w
            box = (left * scale, top * scale, (left + self.size) * scale, (top + self.size) * scale)
            inside = (box[0], box[1], min(box[2], image.width), min(box[3], image.height))
            return image.resize((self.size, self.size), Image.Resampling.BICUBIC, inside)
        return image.resize((w, h), Image.Resampling.BICUBIC).crop((left, top, left + self.size, top + self.size))

    def crop(self, image: Image.Image, crop: Crop) -> Image.Image:
        left, top, w, h, flipped = crop
        image = image.crop((left, top, left + w, top + h)).resize((self.size, self.size), Image.Resampling.BILINEAR)
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flipped else image

    def centre_batch(self, pixels: Tensor) -> Tensor:
        """`centre` for a uint8 batch of images that share one size."""
        height, width = pixels.shape[-2:]
        w, h, left, top = self._resized(width, height)
        zero = torch.zeros(1, device=pixels.device)
        rows = _resampling(zero, zero + height, height, h, cubic=True)[:, top : top + self.size]
        columns = _resampling(zero, zero + width, width, w, cubic=True)[:, left : left + self.size]
        return _resample(pixels, rows, columns)

    def crop_batch(self, pixels: Tensor, crops: Tensor) -> Tensor:
        """`crop` for a uint8 batch of images that share one size, with one row of `crops` each."""
        left, top, w, h, flipped = crops.float().unbind(1)
        rows = _resampling(top, h, pixels.shape[-2], self.size, cubic=False)
        columns = _resampling(left, w, pixels.shape[-1], self.size, cubic=False)
        return _resample(pixels, rows, torch.where(flipped[:, None, None] > 0, columns.flip(1), columns))


def stack(images: list[Image.Image]) -> Tensor:
    """RGB pictures of one size as uint8 (image, channel, row, column)."""
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2).contiguous()


def _resampling(start: Tensor, length: Tensor, source: int, target: int, *, cubic: bool) -> Tensor:
    """Pillow's filter weights, (image, target, source), for resizing the span [start, start + length)."""
    start, length = start[:, None, None], length[:, None, None]
    scale = length / target
    centres = start + (torch.arange(target, device=start.device)[:, None] + 0.5) * scale
    positions = torch.arange(source, device=start.device) + 0.5
    x = ((positions - centres) / scale.clamp(min=1)).abs()
    if cubic:
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2))
    else:
        weights = (1 - x).clamp(min=0)
    weights = weights * ((positions > start) & (positions < start + length))
    return weights / weights.sum(-1, keepdim=True)


def _resample(pixels: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    # Pillow rounds to bytes after each direction.
    wide = (pixels.float() @ columns[:, None].mT + 0.5).floor().clamp(0, 255)
    return (rows[:, None] @ wide + 0.5).floor().clamp(0, 255).to(torch.uint8)
