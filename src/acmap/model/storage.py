"""A model's folder: model.json, the state file that it names, and an adapter for peft."""

import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from acmap.engine.packing import pack, unpack
from acmap.model.description import Description as Description
from acmap.support.documents import read_stored, write_stored
from acmap.support.errors import UserError
from acmap.support.tensor_files import DamagedFileError, read_tensors, write_tensors

DESCRIPTION = "model.json"
_STATE_FILES = "state-*.safetensors"
# There until model.json is, so that a state which an interruption left is known for that.
_FIRST_LESSON = ".first-lesson"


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
    """With a new state. `export` writes its adapter into a folder."""
    name = f"state-{len(description.tasks)}-{uuid.uuid4().hex[:8]}.safetensors"
    description = description.model_copy(update={"state_file": name})
    outline, tensors = pack(state)
    if not (folder / DESCRIPTION).exists():
        (folder / _FIRST_LESSON).touch()
    write_tensors(folder / name, tensors, outline, durable=True)
    _stored_adapter(folder, description).mkdir()
    if export:
        export(_stored_adapter(folder, description))
    return write_description(folder, description)


def write_description(folder: Path, description: Description) -> Description:
    """Replacing model.json is the one step that changes a model: until then, the earlier one is whole."""
    write_stored(folder / DESCRIPTION, description)
    tidy(folder, description)
    return description


def tidy(folder: Path, description: Description) -> None:
    """Bring the other files in line with model.json. After a kill, doing it again finishes it."""
    (folder / _FIRST_LESSON).unlink(missing_ok=True)
    _put_adapter_in_place(folder, description)
    kept = [description, description.previous] if description.previous else [description]
    for file in {*folder.glob(_STATE_FILES), *folder.glob(".*.tmp")} - {folder / each.state_file for each in kept}:
        file.unlink()
    for adapter in set(folder.glob(".adapter*")) - {_stored_adapter(folder, each) for each in kept}:
        shutil.rmtree(adapter)


def _stored_adapter(folder: Path, description: Description) -> Path:
    """Where a state's adapter lies while it is not in adapter/. The folder is empty if it has none."""
    return folder / f".adapter-{Path(description.state_file).stem}"


def _put_adapter_in_place(folder: Path, description: Description) -> None:
    adapter, waiting = folder / "adapter", _stored_adapter(folder, description)
    if not waiting.exists():
        return
    earlier = _stored_adapter(folder, description.previous) if description.previous else folder / ".adapter"
    if adapter.exists():
        shutil.rmtree(earlier, ignore_errors=True)
        adapter.rename(earlier)
    earlier.mkdir(exist_ok=True)
    if any(waiting.iterdir()):
        waiting.rename(adapter)
    else:
        waiting.rmdir()
