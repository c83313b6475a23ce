"""Finding a backbone's weights: a timm tag, a Hugging Face repository, or a local file or folder."""

import json
import logging
import os
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from acmap.support.errors import UserError, describe
from acmap.support.files import digest, remembered_digest
from acmap.support.names import unknown
from acmap.support.terminal import log

_FILE_NAMES = ("model.safetensors", "pytorch_model.bin")
_FILE_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class Weights(BaseModel):
    """Weights that are on this machine, and what is known of their architecture."""

    name: str
    path: Path
    config: dict[str, Any]
    fingerprint: str

    @property
    def timm_name(self) -> str | None:
        """The full timm name, also of a folder downloaded by hand, whose config.json states it."""
        tag = self.config.get("pretrained_cfg", {}).get("tag")
        return self.config.get("timm_name") or (tag and f"{self.config.get('architecture')}.{tag}")


def anchor(name: str, folder: Path = Path()) -> str:
    """A backbone that is a local path becomes absolute; any other name stays as it is."""
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    return os.path.abspath(path) if name.strip() and os.path.exists(path) else name  # noqa: PTH100, PTH110


def find_weights(name: str) -> Weights:
    """Download the weights unless they are here already."""
    if weights := weights_at_hand(name):
        return weights
    name = _hub_name(name)
    return weights_at_hand(name) or _download(name)


def weights_at_hand(name: str) -> Weights | None:
    """Never uses the network, which compute nodes often lack."""
    if Path(name := anchor(name)).is_absolute() and os.path.exists(name):  # noqa: PTH110
        path = Path(name)
        if path.is_file():
            return _describe(name, path)
        if found := _weights_file(path):
            return _describe(name, found)
        raise UserError(f"The backbone folder {path} holds neither {' nor '.join(_FILE_NAMES)}.")
    if name.startswith(("/", ".", "~")) or name.endswith(_FILE_SUFFIXES) or not _REPOSITORY.fullmatch(_repo(name)):
        raise UserError(f"The backbone {name!r} is not a file, a folder, a timm name or a Hugging Face repository.")
    from huggingface_hub import try_to_load_from_cache

    name = name.removeprefix("timm/")
    for file_name in _FILE_NAMES:
        if isinstance(cached := try_to_load_from_cache(_repo(name), file_name), str):
            if "/" not in name:
                return _describe(name, Path(cached), {"timm_name": name})
            if Path(cached).with_name("config.json").exists():
                return _describe(name, Path(cached))
    return None


def _repo(name: str) -> str:
    return name if "/" in name else f"timm/{name}"


def _weights_file(folder: Path) -> Path | None:
    return next((folder / name for name in _FILE_NAMES if (folder / name).is_file()), None)


def _hub_name(name: str) -> str:
    """A timm name gets its tag: the weights behind a bare name have changed over time."""
    name = name.removeprefix("timm/")
    if "/" in name:
        return name
    import timm

    tagged = timm.list_pretrained()
    if name in tagged:
        return name
    if "." in name or not timm.is_model_pretrained(name):
        hint = unknown("backbone", name, (tag for tag in tagged if "vit" in tag or "deit" in tag)).split(" Valid:")[0]
        raise UserError(f"{hint} Give a timm ViT's name, a Hugging Face repository, or a path.")
    full = f"{name}.{timm.models.get_pretrained_cfg(name).tag}"  # type: ignore[union-attr]
    log.warning("The backbone %s has no tag, so it means timm's default, %s.", name, full)
    return full


def _download(name: str) -> Weights:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    log.info("Downloading the weights of %s", name)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        if "/" in name:
            hf_hub_download(name, "config.json")
            try:
                hf_hub_download(name, "preprocessor_config.json")
            except EntryNotFoundError:
                log.warning("%s states no mean and deviation for its pixels.", name)
        try:
            hf_hub_download(_repo(name), _FILE_NAMES[0])
        except EntryNotFoundError:
            hf_hub_download(_repo(name), _FILE_NAMES[1])
    except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
        raise UserError(
            f"Cannot get the weights of {name} ({describe(error)}). Check the name and the connection, or download "
            f"https://huggingface.co/{_repo(name)} elsewhere and give its folder with --backbone."
        ) from None
    if weights := weights_at_hand(name):
        return weights
    raise UserError(f"The weights of {name} were downloaded but are not in the Hugging Face cache. Check HF_HOME.")


def _describe(name: str, path: Path, config: dict[str, Any] | None = None) -> Weights:
    if config is None:
        config = _read_json(path.with_name("config.json"))
        config = {key: value for key, value in config.items() if key not in ("id2label", "label2id")}
        pixels = _read_json(path.with_name("preprocessor_config.json"))
        config |= {key: pixels[key] for key in ("image_mean", "image_std") if key in pixels}
    weights = Weights(name=name, path=path, config=config, fingerprint="")
    # timm's weights are the same by name and from a folder downloaded by hand.
    identity = {"timm_name": weights.timm_name} if weights.timm_name and "model_args" not in config else config
    return weights.model_copy(update={"fingerprint": digest(remembered_digest(path), identity)})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot read {path} ({describe(error)}).") from None
