"""What a model holds, for people."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acmap.model.description import Description
from acmap.support.names import show_settings, some_of
from acmap.support.terminal import size_text


@dataclass(frozen=True)
class Inspection:
    """A count of images is None where a model of format 1 did not record it."""

    method: str
    backbone: str
    seed: int
    settings: dict[str, Any]
    classes: dict[str, int | None]  # the images of each
    lessons: list[dict[str, int | None]]
    forgotten: list[str]
    calibration_images: int
    undo: str | None  # the change that it would take back
    state_bytes: int
    folder_bytes: int  # with the adapter for peft, and the state before the last lesson

    @classmethod
    def of(cls, folder: Path, model: Description) -> "Inspection":
        lessons = [{name: row.images for name, row in lesson.items()} for lesson in model.lessons]
        counts = {name: [lesson[name] for lesson in lessons if name in lesson] for name in model.class_ids}
        names = {row.class_id: name for name, row in zip(model.row_names, model.rows, strict=True)}
        return cls(
            method=model.method,
            backbone=model.backbone,
            seed=model.seed,
            settings=model.settings,
            classes={name: None if None in own else sum(filter(None, own)) for name, own in counts.items()},
            lessons=lessons,
            forgotten=[names[class_id] for class_id in model.forgotten],
            calibration_images=model.calibration.images if model.calibration else 0,
            undo=model.last_change if model.previous else None,
            state_bytes=(folder / model.state_file).stat().st_size,
            folder_bytes=sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()),
        )

    def __str__(self) -> str:
        calibration = f"on {self.calibration_images:,} held-out images" if self.calibration_images else "none"
        return "\n".join(
            [
                f"Method: {self.method}, on {self.backbone}, seed {self.seed}",
                f"Settings: {show_settings(self.settings)}",
                f"Size: {size_text(self.state_bytes)} of state, {size_text(self.folder_bytes)} in all",
                f"Calibration: {calibration}",
                f"Forgotten: {', '.join(self.forgotten) or 'nothing'}",
                f"To undo: {self.undo or 'nothing'}",
                *(f"Lesson {number}: {some_of(list(lesson))}" for number, lesson in enumerate(self.lessons, 1)),
                " images  class",
                *(f"{'?' if count is None else count:>7}  {name}" for name, count in self.classes.items()),
            ]
        )
