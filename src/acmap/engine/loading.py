"""Turning image references into uint8 batches on the device."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from acmap.datasets.images import Sample
from acmap.datasets.transforms import Augmentation, Framing, stack


class Order(NamedTuple):
    """One batch to load. It carries its own seed, so any loader worker gives the same pixels."""

    samples: Sequence[Sample]
    labels: Sequence[int] = ()
    augmentation: Augmentation | None = None
    seed: int = 0


class _Batch(NamedTuple):
    pixels: Tensor
    labels: Tensor
    framed: bool
    crops: Tensor | None = None


class _Reader(Dataset[_Batch]):
    def __init__(self, framing: Framing, resize_on_device: bool) -> None:
        self.framing, self.resize_on_device = framing, resize_on_device

    def __getitem__(self, order: Order) -> _Batch:
        rng, labels = random.Random(order.seed), torch.tensor(order.labels, dtype=torch.long)
        waiting, framed = [], []
        # Only small pictures of one size, such as CIFAR's, are cheaper to send as they are.
        deferring = self.resize_on_device
        for sample in order.samples:
            image = sample.read()
            waiting.append((image, order.augmentation.draw(*image.size, rng) if order.augmentation else None))
            deferring = deferring and image.size == waiting[0][0].size and max(image.size) < self.framing.size
            if not deferring:
                framed += [self.framing.crop(one, crop) if crop else self.framing.centre(one) for one, crop in waiting]
                waiting.clear()
        if not deferring:
            return _Batch(stack(framed), labels, True)
        crops = torch.tensor([crop for _, crop in waiting]) if order.augmentation else None
        return _Batch(stack([image for image, _ in waiting]), labels, False, crops)


class _Orders:
    """A sampler whose content changes between passes, so that the loader's workers can stay alive."""

    current: Iterable[Order] = ()

    def __iter__(self) -> Iterator[Order]:
        return iter(self.current)


def _unchanged(batch: _Batch) -> _Batch:
    return batch


class Feeder:
    def __init__(self, framing: Framing, device: torch.device, workers: int, *, resize_on_device: bool) -> None:
        self._framing, self._device, self._orders = framing, device, _Orders()
        self._loader = DataLoader(
            _Reader(framing, resize_on_device),
            batch_size=None,
            sampler=self._orders,
            collate_fn=_unchanged,  # type: ignore[arg-type]  # Without a batch size it gets one item, not a list.
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # Or it would draw from the one that dropout uses.
        )

    def batches(self, orders: Iterable[Order]) -> Iterator[tuple[Tensor, Tensor]]:
        """Framed pixels and labels."""
        self._orders.current = orders
        for batch in self._loader:
            pixels = self._send(batch.pixels)
            if batch.crops is not None:
                pixels = self._framing.crop_batch(pixels, self._send(batch.crops))
            elif not batch.framed:
                pixels = self._framing.centre_batch(pixels)
            yield pixels, self._send(batch.labels)

    def _send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._device, non_blocking=self._device.type == "cuda")
