"""timm's own forward pass under the peft adapter: what the engine is checked and timed against."""

from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from acmap.engine.adapters.adapter import Form, TrainableAdapter
from acmap.engine.backbone.forward import Network
from acmap.engine.protocol import Adapters, Pass
from acmap.engine.task import Inputs
from acmap.engine.torch_engine import Engine


class _StockNetwork(Network):
    def forward(self, pixels: Tensor, *unused: Any) -> Any:
        return self.vit(pixels)


class StockEngine(Engine):
    """For adapters alone. It keeps the engine's loading, batching, seeds and training loop."""

    def encode(self, images: Inputs, adapters: Adapters) -> Tensor:
        return self.apply(images, lambda pixels: torch.stack([self.run(pixels, Pass(a)) for a in adapters], dim=1))

    def run(self, pixels: Tensor, how: Pass) -> Tensor:
        network = self._network(how.adapter.form if how.adapter else None)
        network.set_dropout(how.adapter.dropout if isinstance(how.adapter, TrainableAdapter) else 0)
        lent = self._lent(network, how.adapter) if how.adapter else {}
        features: Tensor = functional_call(network, lent, pixels, tie_weights=False)
        return features

    def _network(self, form: Form | None) -> Network:
        if form not in self._networks:
            self._networks[form] = _StockNetwork(self.vit, form)
        return self._networks[form]
