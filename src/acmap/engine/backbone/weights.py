"""Finding a backbone's weights: a timm tag, a Hugging Face repository, or a local file or folder."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from acmap.support.errors import UserError, describe
from acmap.support.files import digest, existing, remembered_digest
from acmap.support.names import unknown
from acmap.support.terminal import log

_FILE_NAMES = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json", "pytorch_model.bin.index.json")
_PIXELS = "preprocessor_config.json"
_FILE_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".pth.tar", ".npz", ".ckpt")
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
    return str(existing(name, folder) or name)


def find_weights(name: str) -> Weights:
    """Download the weights unless they are here already."""
    if weights := weights_at_hand(name):
        return weights
    name = _hub_name(name)
    return weights_at_hand(name) or _download(name)


def weights_at_hand(name: str) -> Weights | None:
    """Never uses the network, which compute nodes often lack."""
    if path := existing(name):
        name = str(path)
        if path.is_file():
            return _describe(name, path)
        if found := _weights_file(path):
            return _describe(name, found)
        raise UserError(
            f"The backbone folder {path} holds no {_FILE_NAMES[0]}, whole or in shards. Name the weights' file."
        )
    if (
        name.startswith(("/", ".", "~"))
        or name.endswith(_FILE_SUFFIXES)
        or not _REPOSITORY.fullmatch(name if "/" in name else f"timm/{name}")
    ):
        raise UserError(f"The backbone {name!r} is not a file, a folder, a timm name or a Hugging Face repository.")
    name = name.removeprefix("timm/")
    cached = _cached(name, name if "/" in name else f"timm/{name}")
    # Some of timm's weights lie under another name. Asking it takes seconds, which the paper's own can do without.
    return cached if cached or ".augreg" in name else _cached(name, _repo(name))


def _cached(name: str, repository: str) -> Weights | None:
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(repository, file_name) for file_name in _FILE_NAMES)
    if (path := next((Path(each) for each in found if isinstance(each, str)), None)) is None:
        return None
    if "/" not in name:
        return _describe(name, path, {"timm_name": name})
    # transformers' AutoModel caches weights without the pixels' statistics. None means that nobody has asked for them.
    whole = path.with_name("config.json").exists() and try_to_load_from_cache(repository, _PIXELS) is not None
    return _describe(name, path) if whole and all(shard.exists() for shard in shards(path)) else None


def _repo(name: str) -> str:
    if "/" in name:
        return name
    import timm

    known = name in timm.list_pretrained() and timm.models.get_pretrained_cfg(name)
    return (known and known.hf_hub_id) or f"timm/{name}"


def shards(path: Path) -> list[Path]:
    """The files that an index names, or the one file."""
    if not path.name.endswith(".index.json"):
        return [path]
    return [path.with_name(Path(name).name) for name in sorted(set(_read_json(path).get("weight_map", {}).values()))]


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
        hint = unknown("backbone", name, tagged).split(" Valid:")[0]
        raise UserError(f"{hint} Give a timm model's name, a Hugging Face repository, or a path.")
    full = f"{name}.{timm.models.get_pretrained_cfg(name).tag}"  # type: ignore[union-attr]
    log.warning("The backbone %s has no tag, so it means timm's default, %s.", name, full)
    return full


def _download(name: str) -> Weights:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    log.info("Downloading what is missing of %s", name)
    try:
        if "/" in name:
            hf_hub_download(name, "config.json")
            with suppress(RemoteEntryNotFoundError):
                hf_hub_download(name, _PIXELS)
        for file_name in _FILE_NAMES:
            with suppress(RemoteEntryNotFoundError):
                for shard in shards(Path(hf_hub_download(_repo(name), file_name))):
                    hf_hub_download(_repo(name), shard.name)
                break
        else:
            raise UserError(f"it has no {_FILE_NAMES[0]} or {_FILE_NAMES[1]}")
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
        pixels = _read_json(path.with_name(_PIXELS))
        config |= {key: pixels[key] for key in ("image_mean", "image_std") if key in pixels}
    weights = Weights(name=name, path=path, config=config, fingerprint="")
    # timm's weights are the same by name and from a folder downloaded by hand.
    as_named = weights.timm_name and "model_args" not in config and config.get("global_pool") in (None, "", "token")
    identity = {"timm_name": weights.timm_name} if as_named else config
    if config.get("model_args", {}).get("fc_norm"):  # The first release left this norm out, and its results are wrong.
        identity = {**identity, "with fc_norm": True}
    if absent := [shard.name for shard in shards(path) if not shard.is_file()]:
        raise UserError(f"The backbone {name} lacks its shard {absent[0]}.")
    return weights.model_copy(update={"fingerprint": digest(*map(remembered_digest, shards(path)), identity)})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot read {path} ({describe(error)}).") from None
