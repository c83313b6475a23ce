"""What model.json says of a model: how it was made, what it was taught, and what it was before its last change."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from acmap.engine.settings import Schedule
from acmap.model.calibration import Calibration
from acmap.support.errors import UserError
from acmap.support.names import composed, unknown

VERSION = 2
# How an adapter is trained may change from lesson to lesson. Any other setting would change what is already learned.
FREE_SETTINGS = {*Schedule.model_fields, "lr", "plus_lr", "head_lr", "weight_decay", "dropout", "precision"}


class Row(BaseModel):
    """One class in one lesson."""

    class_id: Annotated[int, Field(ge=0)]
    images: Annotated[int, Field(ge=1)] | None = None  # Version 1 did not count them.
    images_key: str = ""


class Description(BaseModel):
    version: int = VERSION
    method: str
    method_is_file: bool
    method_code: str
    backbone: str
    backbone_fingerprint: str
    seed: int
    settings: dict[str, Any]  # the method's and the encoding's
    tasks: list[list[str]]  # each lesson's class names
    state_file: Annotated[str, Field(pattern=r"^(state-[0-9a-f-]+\.safetensors)?$")] = ""
    rows: list[Row] = Field(default_factory=list)  # one for each name in `tasks`
    forgotten: list[int] = Field(default_factory=list)  # class ids
    calibration: Calibration | None = None
    last_change: str = ""
    previous: "Description | None" = None

    @model_validator(mode="after")
    def _a_row_for_each_name(self) -> Self:
        self.rows = self.rows or [Row(class_id=place) for place in range(len(self.row_names))]
        if len(self.rows) != len(self.row_names):
            raise ValueError("its tasks and rows do not agree")
        return self

    @property
    def row_names(self) -> list[str]:
        return [name for task in self.tasks for name in task]

    @property
    def class_ids(self) -> dict[str, int]:
        """By name, in the order learned. Forgotten classes are left out."""
        named = zip(self.row_names, self.rows, strict=True)
        return {name: row.class_id for name, row in named if row.class_id not in self.forgotten}

    @property
    def lessons(self) -> list[dict[str, Row]]:
        """Forgotten classes are left out."""
        rows = iter(self.rows)
        lessons = [[(name, next(rows)) for name in task] for task in self.tasks]
        return [{name: row for name, row in each if row.class_id not in self.forgotten} for each in lessons]

    @property
    def fixed_parts(self) -> object:
        """What no change to the model can alter."""
        settings = {key: value for key, value in self.settings.items() if key not in FREE_SETTINGS}
        return self.method, self.backbone_fingerprint, self.seed, settings

    def ids_for(self, names: list[str]) -> list[int]:
        """A known class keeps its id, and a new one gets the next."""
        ids, next_id = self.class_ids, 1 + max((row.class_id for row in self.rows), default=-1)
        new_ids = {name: next_id + place for place, name in enumerate(name for name in names if name not in ids)}
        return [(ids | new_ids)[name] for name in names]

    def with_lesson(self, lesson: dict[str, Row]) -> "Description":
        return self.model_copy(update={"tasks": [*self.tasks, list(lesson)], "rows": [*self.rows, *lesson.values()]})

    def renamed(self, old: str, new: str) -> "Description":
        class_id, new = self.id_of(old), composed(new)
        if not new.strip():
            raise UserError("A class needs a name that is not blank.")
        if (twin := self.spelled_like(new)) and (twin == new or self.class_ids[twin] != class_id):
            raise UserError(f"The model has a class {twin!r} already.")
        rows = iter(self.rows)
        tasks = [[new if next(rows).class_id == class_id else name for name in task] for task in self.tasks]
        return self.model_copy(update={"tasks": tasks})

    def without(self, name: str) -> "Description":
        class_id = self.id_of(name)
        if len(self.class_ids) == 1:
            raise UserError(f"{name!r} is the model's only class. To be rid of it, delete the model's folder.")
        return self.model_copy(update={"forgotten": [*self.forgotten, class_id]})

    def id_of(self, name: str) -> int:
        if composed(name) not in self.class_ids:
            raise UserError(unknown("class", name, self.class_ids))
        return self.class_ids[composed(name)]

    def spelled_like(self, name: str) -> str | None:
        """The class of this name, or else one whose name differs only in letter case."""
        if name in self.class_ids:
            return name
        return next((known for known in self.class_ids if known.casefold() == name.casefold()), None)
