"""The settings that the readers take."""

import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from acmap.datasets.readers.patterns import compile_layout
from acmap.support.documents import Typed
from acmap.support.names import show_value


def _as_tuple(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(each) if isinstance(each, bool) else each for each in values]


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_tuple)]
# The settings that say where a dataset's images, labels and split are. Its fingerprint stands for them in a run's name.
WHERE_KEYS = {"from_copy", "layout", "labels", "label_column", "split_column", "test_values", "val_values"}
WHERE_KEYS |= {"domain_column", "test_domains", "test_share"}


def as_flags(settings: Mapping[str, Any]) -> str:
    """As they are typed in a shell."""
    return " ".join(f"--set {shlex.quote(f'{key}={show_value(value)}')}" for key, value in settings.items())


class Reading(Typed):
    """How files become a dataset."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    skip_bad_images: bool = False
    from_copy: str | None = None  # where a built-in dataset is read from
    layout: str | None = None
    labels: Texts | None = None
    label_column: str | None = None
    split_column: str | None = None
    test_values: Texts | None = None  # in that column
    val_values: Texts | None = None
    domain_column: str | None = None
    test_domains: Texts | None = None  # that are never trained on
    test_share: float = Field(0.2, gt=0, lt=1)  # where the data has no split
    evaluate_on: Literal["test", "val"] = "test"
    val_share: float = Field(0.2, gt=0, lt=1)

    @field_validator("layout")
    @classmethod
    def _compiles(cls, layout: str | None) -> str | None:
        if layout is not None:
            compile_layout(layout)
        return layout

    @model_validator(mode="after")
    def _values_have_a_column(self) -> Self:
        if (self.test_values or self.val_values) and not self.split_column:
            raise ValueError("test_values and val_values need split_column")
        return self
