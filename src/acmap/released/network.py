"""The first release's network, which held one adapter at a time and was called on a stem."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from acmap.engine.adapters import attach
from acmap.engine.adapters.adapter import Adapter, Form
from acmap.engine.backbone import forward
from acmap.engine.backbone.forward import Stem as Stem


class Network(forward.Network):
    def __init__(self, vit: Any, form: Form | None, compiler: Callable[..., Any] | None = None) -> None:
        super().__init__(vit, form)
        self._unadapted = [vit]  # In a list, so that it is no submodule.
        self._run = compiler(super().forward) if compiler else super().forward

    @torch.no_grad()
    def load(self, adapter: Adapter) -> None:
        for name, path in self.slots.items():
            self.get_parameter(path).copy_(adapter.weights[name])

    def export(self, folder: Path) -> None:
        weights = {name: self.get_parameter(path).detach().cpu() for name, path in self.slots.items()}
        attach.export(self._unadapted[0], Adapter(weights), folder)

    def forward(self, stem: Stem) -> Tensor:  # type: ignore[override]
        features: Tensor = self._run(stem.tokens, None, {}, 0, "feature", len(self.vit.blocks))
        return features
