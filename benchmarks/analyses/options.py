"""What each analysis is asked to measure. They are part of its name."""

from pydantic import BaseModel


class TimingOptions(BaseModel):
    tasks: list[int]  # the counts of tasks after which to time
    images: int
    repeats: int


class LandscapeOptions(BaseModel):
    tasks: tuple[int, int, int]
    grid: int
    images_per_class: int


class DriftOptions(BaseModel):
    tasks: tuple[int]
