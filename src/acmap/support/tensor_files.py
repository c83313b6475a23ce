"""safetensors files that carry JSON and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from acmap.support.files import replacing, usual_mode

VERSION = "1"


class DamagedFileError(Exception):
    pass


def write_tensors(path: Path, tensors: Mapping[str, Tensor], about: Any, *, durable: bool = False) -> None:
    separate = without_sharing(tensors)
    text = json.dumps(about)
    with replacing(path, durable=durable) as temporary:
        try:
            save_file(separate, temporary, {"version": VERSION, "about": text, "crc32": _checksum(separate, text)})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None
        temporary.chmod(usual_mode(path.parent))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            # A copy, so that the tensors outlive the file and have torch's own alignment.
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except (OSError, SafetensorError, ValueError, RuntimeError) as error:
        raise DamagedFileError(f"{path} cannot be read ({error})") from None
    if header.get("version") != VERSION or header.get("crc32") != _checksum(tensors, header.get("about", "")):
        raise DamagedFileError(f"{path} does not match its checksum")
    return tensors, json.loads(header["about"])


def without_sharing(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses views of one storage. Only those are copied, since some tensors are huge."""
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage()
        shared = storage.data_ptr() in storages or storage.nbytes() != tensor.nbytes
        separate[name] = tensor.clone() if shared else tensor
        storages.add(storage.data_ptr())
    return separate


def _checksum(tensors: Mapping[str, Tensor], text: str) -> str:
    value = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name}{list(tensor.shape)}{tensor.dtype}".encode(), value)
        if tensor.numel():
            value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"
