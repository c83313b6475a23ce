"""A model's folder: model.json, the state file that it names, and an adapter for peft."""

import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from acmap.engine.packing import pack, unpack
from acmap.support.documents import read_stored, write_stored
from acmap.support.errors import UserError
from acmap.support.tensor_files import DamagedFileError, read_tensors, write_tensors

DESCRIPTION = "model.json"
_STATE_FILES = "state-*.safetensors"
_FIRST_LESSON = (
    ".first-lesson"  # there until model.json is, so that a state which an interruption left is known for that
)


class Description(BaseModel):
    version: int = 1
    method: str
    method_is_file: bool
    method_code: str
    backbone: str
    backbone_fingerprint: str
    seed: int
    settings: dict[str, Any]  # the method's and the encoding's
    tasks: list[list[str]]  # class names
    state_file: Annotated[str, Field(pattern=r"^(state-[0-9a-f-]+\.safetensors)?$")] = ""


def read_description(folder: Path) -> Description | None:
    """None for a model that is yet to be made."""
    if (folder / DESCRIPTION).exists():
        return read_stored(Description, folder / DESCRIPTION)
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, not a model's folder.")
    if (states := sorted(folder.glob(_STATE_FILES))) and not (folder / _FIRST_LESSON).exists():
        raise UserError(
            f"{folder} has the state {states[0].name}, but no {DESCRIPTION}. Restore that, or give a new folder."
        )
    if any(not path.match(_STATE_FILES) for path in folder.glob("[!.]*")):
        raise UserError(f"{folder} is not empty and has no {DESCRIPTION}. Give a model's folder, or a new one.")
    return None


def read_state(folder: Path, description: Description) -> dict[str, Any]:
    try:
        tensors, outline = read_tensors(folder / description.state_file)
    except DamagedFileError as error:
        raise UserError(f"The model is damaged: {error}. Restore the folder from a copy.") from None
    if not description.state_file.startswith(f"state-{len(description.tasks)}-"):
        raise UserError(
            f"The {DESCRIPTION} in {folder} does not agree with its state on the number of lessons. Restore it."
        )
    return dict(unpack(outline, tensors))


def write_model(
    folder: Path, description: Description, state: Mapping[str, Any], export: Callable[[Path], None] | None
) -> Description:
    """Replacing model.json is the one step that changes the model: until then, the earlier one is whole."""
    name = f"state-{len(description.tasks)}-{uuid.uuid4().hex[:8]}.safetensors"
    description = description.model_copy(update={"state_file": name})
    adapter, staged = folder / "adapter", folder / ".adapter"
    outline, tensors = pack(state)
    if not (folder / DESCRIPTION).exists():
        (folder / _FIRST_LESSON).touch()
    write_tensors(folder / name, tensors, outline, durable=True)
    shutil.rmtree(staged, ignore_errors=True)
    if export:
        export(staged)
    write_stored(folder / DESCRIPTION, description)
    (folder / _FIRST_LESSON).unlink(missing_ok=True)
    shutil.rmtree(adapter, ignore_errors=True)
    if export:
        staged.rename(adapter)
    for old in (*folder.glob(_STATE_FILES), *folder.glob(f".{_STATE_FILES}.*")):
        if old.name != name:
            old.unlink()
    return description
