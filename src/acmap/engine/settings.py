"""The settings that the engine reads."""

from typing import Literal

from pydantic import Field

from acmap.support.documents import Typed

MAX_SEED = 2**32 - 1
DEFAULT_SEED = 1993
# Raise this when a change alters every method's numbers: it renames every run and every cached unit.
MATHS_VERSION = 1


class Encoding(Typed):
    """How an image becomes a feature."""

    image_size: int = Field(224, ge=1, le=2048)
    crop_ratio: float = Field(0.875, ge=0.1, le=1)
    normalize: bool = True
    precision: Literal["auto", "fast", "fp32"] = "auto"


class Machine(Typed):
    """Where and how fast. None of it is part of a run's name."""

    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:[0-9]+)?)$")
    workers: int | None = Field(None, ge=0, le=256)
    compile: bool | None = None
    kernels: Literal["auto", "packed", "plain"] = "auto"
    cache_gb: float = Field(20, ge=0)
    pixels_gb: float | None = Field(None, ge=0)
    jobs_per_device: int = Field(1, ge=1, le=64)
    tensorboard: bool = False


class Schedule(Typed):
    """How a task's images are fed to training."""

    epochs: int = Field(20, ge=1)
    batch_size: int = Field(48, ge=1)
    flip: bool = True
    min_crop_area: float = Field(0.05, gt=0, le=1)


class Recipe(Schedule):
    """How one adapter is trained. The defaults are the papers' for CIFAR-100."""

    adapter: Literal["bottleneck", "lora"] = "bottleneck"
    rank: int = Field(64, ge=1, le=4096)
    lr: float = Field(0.025, gt=0)
    weight_decay: float = Field(5e-4, ge=0)
    dropout: float = Field(0.1, ge=0, lt=1)
