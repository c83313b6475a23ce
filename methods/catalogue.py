"""The built-in methods by name, and how any method is written down. Needs no torch."""

from pathlib import Path

from acmap.support.files import anchored
from acmap.support.names import squash

# By family, in the order of the tables. Each is `module:Class` in this package.
FAMILIES = {
    "Whole network": {"finetune": "finetune:Finetune", "lwf": "lwf:LwF", "ewc": "ewc:EWC", "slca": "slca:SLCA"},
    "Prompts": {"l2p": "l2p:L2P", "dualprompt": "dualprompt:DualPrompt", "coda-prompt": "coda_prompt:CodaPrompt"},
    "LoRA": {"inflora": "inflora:InfLoRA", "sd-lora": "sd_lora:SDLoRA"},
    "Fixed features": {
        "simplecil": "simplecil:SimpleCIL",
        "aper": "aper:APER",
        "ranpac": "ranpac:RanPAC",
        "fecam": "fecam:FeCAM",
    },
    "Adapters": {
        "ease": "ease:EASE",
        "ssiat": "ssiat:SSIAT",
        "mos": "mos:MOS",
        "tuna": "tuna:TUNA",
        "min": "min:MiN",
        "care": "care:CaRE",
    },
    "Merged adapters": {
        "acmap": "acmap:ACMap",
        "acmap-plus": "acmap_plus:ACMapPlus",
        "acmap-max": "acmap_max:ACMapMax",
        "acmap-bank": "bank:ACMapBank",
    },
    "With stored images": {"er": "er:ER", "derpp": "derpp:DERpp", "icarl": "icarl:ICaRL", "joint": "joint:Joint"},
}
PLACES = {name: place for members in FAMILIES.values() for name, place in members.items()}


def split_file_source(text: str) -> tuple[str, str] | None:
    """The file and the class, or None for a plain name."""
    if ".py:" in text:
        file, _, name = text.rpartition(":")
        return file, name
    return (text, "") if text.endswith(".py") else None


def anchor_method(text: str, folder: Path = Path()) -> str:
    """A method's file becomes absolute; a name stays as it is."""
    parts = split_file_source(text)
    return f"{anchored(parts[0], folder)}:{parts[1]}" if parts else text


def same_method(source: str, text: str) -> bool:
    """Whether `text` names this source. A class also answers to its bare name."""
    parts = split_file_source(source)
    return source == text or squash(parts[1] if parts else source.partition("@")[0]) == squash(text)
