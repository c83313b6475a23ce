"""The images that a replay method keeps."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from acmap.datasets.images import Images
from acmap.support.documents import Typed


class WithBuffer(Typed):
    buffer: int = Field(1000, ge=1, description="the images that it may keep")


class Buffer(nn.Module):
    """A training changes only its tensors, so that the training can be resumed: `rows` point into `images`."""

    rows: Tensor
    labels: Tensor  # among all classes
    logits: Tensor  # as they were when the image came in; NaN for classes that came later
    seen: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.images, self.first_new = size, Images([]), 0
        self.register_buffer("rows", torch.empty(0, dtype=torch.long))
        self.register_buffer("labels", torch.empty(0, dtype=torch.long))
        self.register_buffer("logits", torch.empty(0, 0))
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))

    def open(self, images: Images, classes: int = 0) -> None:
        """Before a task whose images may come in. With `classes`, there is room for so many logits."""
        self.first_new, self.images = len(self.images), self.images + images
        free = self.size - len(self.rows)
        self.rows, self.labels = (functional.pad(each, (0, free), value=-1) for each in (self.rows, self.labels))
        self.logits = functional.pad(self.logits, (0, classes - self.logits.shape[1], 0, free), value=torch.nan)

    def offer(self, positions: Tensor, labels: Tensor, logits: Tensor | None = None) -> None:
        """Reservoir sampling: the n-th image ever offered comes in with probability size / n."""
        for row, position in enumerate(positions.tolist()):
            seen = int(self.seen)
            slot = seen if seen < self.size else int(torch.randint(seen + 1, ()))
            self.seen += 1
            if slot < self.size:
                self.rows[slot], self.labels[slot] = self.first_new + position, labels[row]
                if logits is not None:
                    self.logits[slot] = logits[row].detach()

    def draw(self, count: int) -> tuple[Images, Tensor]:
        """Up to so many images, and their slots."""
        slots = torch.randperm(min(int(self.seen), self.size))[:count].to(self.rows.device)
        return self.images[self.rows[slots].tolist()], slots

    def close(self) -> None:
        """Let go of the images that did not come in."""
        filled = self.rows >= 0
        self.keep(self.images[self.rows[filled].tolist()], self.labels[filled])
        self.logits = self.logits[filled]

    def keep(self, images: Images, labels: Tensor) -> None:
        self.images, self.labels, self.rows = Images(images.samples), labels, torch.arange(len(labels))
