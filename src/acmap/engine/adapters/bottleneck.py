"""The papers' parallel bottleneck adapter as a peft tuner. Importing this module registers it with peft."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from peft import PeftConfig, mapping
from peft.tuners.tuners_utils import BaseTuner, BaseTunerLayer
from torch import Tensor, nn

PREFIX = "bottleneck_"


class _PeftType(StrEnum):
    BOTTLENECK = "ACMAP_BOTTLENECK"


@dataclass
class BottleneckConfig(PeftConfig):
    r: int = 64
    scale: float = 0.1
    dropout: float = 0.1
    target_modules: str = r"blocks\.\d+"

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        self.peft_type: Any = _PeftType.BOTTLENECK


class BottleneckLayer(nn.Module, BaseTunerLayer):
    """A timm block with `scale * up(dropout(relu(down(h))))` beside its MLP."""

    adapter_layer_names = ("bottleneck_down", "bottleneck_up")
    other_param_names = ("bottleneck_dropout", "scale")

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.base_layer: Any = block
        self.bottleneck_down = nn.ModuleDict()
        self.bottleneck_up = nn.ModuleDict()
        self.bottleneck_dropout = nn.ModuleDict()
        self.scale: dict[str, float] = {}
        self.merged_adapters = []

    def update_layer(self, name: str, config: BottleneckConfig) -> None:
        like = self.base_layer.norm1.weight
        down, up = nn.Linear(len(like), config.r), nn.Linear(config.r, len(like))
        for zeroed in (down.bias, up.weight, up.bias):
            nn.init.zeros_(zeroed)
        self.bottleneck_down[name], self.bottleneck_up[name] = down.to(like), up.to(like)
        self.bottleneck_dropout[name] = nn.Dropout(config.dropout).train(self.base_layer.training)
        self.scale[name] = config.scale
        self.set_adapter(self.active_adapters, inference_mode=config.inference_mode)

    def adapt(self, h: Tensor, out: Tensor) -> Tensor:
        """Add the active adapters to `out`, the frozen block's output. `h` is the stream after attention."""
        for name in [] if self.disable_adapters else self.active_adapters:
            if name in self.bottleneck_down:
                hidden = self.bottleneck_dropout[name](self.bottleneck_down[name](h).relu())
                out = out.add(self.bottleneck_up[name](hidden), alpha=self.scale[name])
        return out

    def forward(self, x: Tensor, **attention_options: Any) -> Tensor:
        block = self.base_layer
        h = x + block.drop_path1(block.ls1(block.attn(block.norm1(x), **attention_options)))
        return self.adapt(h, h + block.drop_path2(block.ls2(block.mlp(block.norm2(h)))))


class BottleneckModel(BaseTuner):
    prefix = PREFIX
    tuner_layer_cls = BottleneckLayer

    def _create_and_replace(
        self,
        peft_config: Any,
        adapter_name: str,
        target: nn.Module,
        target_name: str,
        parent: nn.Module,
        current_key: str,
        parameter_name: str | None = None,
    ) -> None:
        layer = target if isinstance(target, BottleneckLayer) else BottleneckLayer(target)
        layer.update_layer(adapter_name, peft_config)
        self._replace_module(parent, target_name, layer, target)

    def _replace_module(self, parent: nn.Module, child_name: str, new_module: nn.Module, child: nn.Module) -> None:
        setattr(parent, child_name, new_module)


# peft's register_peft_method refuses names that peft does not ship.
_key: Any = _PeftType.BOTTLENECK
mapping.PEFT_TYPE_TO_CONFIG_MAPPING[_key] = BottleneckConfig
mapping.PEFT_TYPE_TO_TUNER_MAPPING[_key] = BottleneckModel
mapping.PEFT_TYPE_TO_PREFIX_MAPPING[_key] = PREFIX
