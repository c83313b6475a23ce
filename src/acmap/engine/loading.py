"""Turning image references into uint8 batches on the device."""

import math
import random
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from acmap.datasets.images import PackedSample, Sample
from acmap.datasets.transforms import Augmentation, Framing, stack
from acmap.support.errors import UserError

_MOST_IMAGES_AN_ORDER = 16  # when encoding, so that even one batch is spread over the loaders


class Order(NamedTuple):
    """One batch to load. It carries its own seed, so any loader gives the same pixels."""

    samples: Sequence[Sample]
    labels: Sequence[int] = ()
    augmentation: Augmentation | None = None
    seed: int = 0


class _Batch(NamedTuple):
    pixels: Tensor
    labels: Tensor
    crops: Tensor | None = None  # still to be made


class _Reader(Dataset[_Batch | UserError]):
    def __init__(self, framing: Framing, resize_on_device: bool) -> None:
        self.framing, self.resize_on_device = framing, resize_on_device

    def defers(self, sample: Sample) -> bool:
        """Small pictures of one size, such as CIFAR's, are cheaper to send as they are."""
        return self.resize_on_device and isinstance(sample, PackedSample) and sample.side < self.framing.size

    def _defers_all(self, samples: Sequence[Sample]) -> bool:
        return all(map(self.defers, samples)) and len({getattr(sample, "side", 0) for sample in samples}) == 1

    def __getitem__(self, order: Order) -> _Batch | UserError:
        rng, labels = random.Random(order.seed), torch.tensor(order.labels, dtype=torch.long)
        pictures, crops, deferred = [], [], self._defers_all(order.samples)
        for sample in order.samples:
            try:
                picture = sample.read()
            except UserError as error:  # Raised in a loader, it would arrive as a traceback.
                return UserError(str(error))
            crop = order.augmentation.draw(*picture.size, rng) if order.augmentation else None
            if not deferred:
                picture = self.framing.crop(picture, crop) if crop else self.framing.centre(picture)
            elif crop:
                crops.append(crop)
            pictures.append(picture)
        return _Batch(stack(pictures), labels, torch.tensor(crops) if crops else None)


class _Orders:
    """A sampler whose content changes between passes, so that the loader's processes can stay alive."""

    current: Iterable[Order] = ()

    def __iter__(self) -> Iterator[Order]:
        return iter(self.current)


def _unchanged(batch: _Batch) -> _Batch:
    return batch


class Feeder:
    """Keeps up to `memory_bytes` of unaugmented pictures, so that each is decoded once for all adapters."""

    def __init__(
        self, framing: Framing, device: torch.device, workers: int, *, resize_on_device: bool, memory_bytes: float = 0
    ) -> None:
        self._framing, self._device, self._orders = framing, device, _Orders()
        self._reader, self._busy = _Reader(framing, resize_on_device), False
        self._loader = DataLoader(
            self._reader,
            batch_size=None,
            sampler=self._orders,
            collate_fn=_unchanged,  # type: ignore[arg-type]  # Without a batch size it gets one item, not a list.
            num_workers=workers,
            persistent_workers=workers > 0,
            prefetch_factor=4 if workers else None,
            generator=torch.Generator(),  # Or it would draw from the one that dropout uses.
        )
        self._kept: OrderedDict[Sample, Tensor] = OrderedDict()
        self._memory_limit, self.bytes_kept = memory_bytes, 0

    def batches(self, orders: Iterable[Order]) -> Iterator[tuple[Tensor, Tensor]]:
        """Framed pixels and labels, one batch an order."""
        for batch in self._read(orders):
            if batch.crops is None:
                yield self._centred(batch.pixels), self.send(batch.labels)
            else:
                yield self._framing.crop_batch(self.send(batch.pixels), self.send(batch.crops)), self.send(batch.labels)

    def framed(self, samples: Sequence[Sample], batch_size: int) -> Iterator[Tensor]:
        """Centre crops."""
        kept = [self._kept.get(sample) for sample in samples]
        missing = [sample for sample, pixels in zip(samples, kept, strict=True) if pixels is None]
        size = min(_MOST_IMAGES_AN_ORDER, math.ceil(len(missing) / max(self._loader.num_workers, 1))) or 1
        orders = (Order(missing[start : start + size]) for start in range(0, len(missing), size))
        fresh = (pixels.clone() for batch in self._read(orders) for pixels in batch.pixels)
        for start in range(0, len(samples), batch_size):
            pairs = zip(samples[start : start + batch_size], kept[start : start + batch_size], strict=True)
            pictures = [self._keep(sample, next(fresh) if pixels is None else pixels) for sample, pixels in pairs]
            same_sizes = (list(run) for _, run in groupby(pictures, key=Tensor.size))  # Datasets in a row mix them.
            yield torch.cat([self._centred(torch.stack(run)) for run in same_sizes])

    def send(self, tensor: Tensor) -> Tensor:
        if self._device.type == "cuda" and tensor.is_cpu:
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor.to(self._device)

    def _centred(self, pixels: Tensor) -> Tensor:
        pixels = self.send(pixels)
        return pixels if pixels.shape[-1] == self._framing.size else self._framing.centre_batch(pixels)

    def _read(self, orders: Iterable[Order]) -> Iterator[_Batch]:
        nested, self._busy = self._busy, True  # A learner may ask for features in the middle of its training.
        try:
            if not nested:
                self._orders.current = orders
            for batch in map(self._reader.__getitem__, orders) if nested else self._loader:
                if isinstance(batch, UserError):
                    raise batch
                yield batch
        finally:
            self._busy = self._busy and nested

    def _keep(self, sample: Sample, pixels: Tensor) -> Tensor:
        if self._kept.pop(sample, None) is None:
            self.bytes_kept += pixels.nbytes
        self._kept[sample] = pixels
        while self.bytes_kept > self._memory_limit:
            self.bytes_kept -= self._kept.popitem(last=False)[1].nbytes
        return pixels
