"""The settings that the readers take."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from acmap.datasets.readers.patterns import compile_layout
from acmap.support.documents import Added, Typed


def _as_tuple(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


class Reading(Typed):
    """How files become a dataset."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    skip_bad_images: bool = False
    from_copy: Annotated[str | None, Added()] = None  # where a built-in dataset is read from
    layout: Annotated[str | None, Added()] = None
    labels: Annotated[tuple[str, ...] | None, BeforeValidator(_as_tuple), Added()] = None
    label_column: Annotated[str | None, Added()] = None
    evaluate_on: Annotated[Literal["test", "val"], Added(was="test")] = "test"
    val_share: Annotated[float, Added(was=0.2)] = Field(0.2, gt=0, lt=1)

    @field_validator("layout")
    @classmethod
    def _compiles(cls, layout: str | None) -> str | None:
        return layout if layout is None or compile_layout(layout) else None
