"""Putting a peft adapter on a ViT."""

import copy
from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model
from torch import nn

from acmap.engine.adapters.adapter import Adapter, Form
from acmap.engine.adapters.bottleneck import PREFIX, BottleneckConfig
from acmap.engine.seeds import seeded_globals
from acmap.support.files import usual_mode


def copy_sharing_weights(vit: nn.Module) -> Any:
    return copy.deepcopy(vit, {id(parameter): parameter for parameter in vit.parameters()})


def with_adapter(vit: nn.Module, form: Form) -> Any:
    """A peft model around a copy of `vit`, since peft edits the module tree that it is given."""
    kind, rank = form
    lora = LoraConfig(r=rank, lora_alpha=rank, lora_dropout=0.1, target_modules=["qkv"])
    with seeded_globals(0):  # peft's own init must not move the generator of whichever unit came first.
        return get_peft_model(copy_sharing_weights(vit), lora if kind == "lora" else BottleneckConfig(r=rank)).eval()


def slots(adapted: nn.Module) -> dict[str, str]:
    """Where in an adapted ViT each of an `Adapter`'s weights goes."""
    paths = [path for path, parameter in adapted.named_parameters() if parameter.requires_grad]
    return dict(sorted((path.replace(".default.", ".").replace(PREFIX, ""), path) for path in paths))


def dropouts(adapted: nn.Module) -> list[nn.Dropout]:
    modules = adapted.named_modules()
    return [module for path, module in modules if isinstance(module, nn.Dropout) and path.endswith(".default")]


def export(vit: nn.Module, adapter: Adapter, folder: Path) -> None:
    """Save the adapter in peft's format."""
    model = with_adapter(vit, adapter.form)
    places = slots(model.get_base_model())
    state = {f"base_model.model.{places[name]}": weight.clone() for name, weight in adapter.weights.items()}
    model.save_pretrained(str(folder), state_dict=state, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # peft's blank model card
    mode = usual_mode(folder)
    for file in folder.iterdir():
        file.chmod(mode)
