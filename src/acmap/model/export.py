"""A whole classifier as one ONNX file. The method's own `score` is traced, and the file is held against it."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from acmap.engine.backbone.build import build_backbone
from acmap.engine.cache import Cache
from acmap.engine.learner import Learner, Vit
from acmap.engine.protocol import Adapters, Pass
from acmap.engine.settings import Machine
from acmap.engine.torch_engine import Engine
from acmap.engine.workbench import Workbench
from acmap.model.configuration import Configuration
from acmap.model.description import Description
from acmap.model.scorer import Scorer
from acmap.support.errors import UserError, describe
from acmap.support.files import replacing, writing_in
from acmap.support.user_code import code_of

_TOLERANCE = 1e-3  # of the largest score, or of 1


class _UncountedVit(Vit):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._is_running = True  # so that a private backbone's hooks count nothing either

    def run(self, pixels: Tensor, how: Pass) -> Tensor:
        return self._engine.run(pixels, how)


class _TracedBench(Workbench):
    """It neither batches, counts nor caches, since each would fix the number of images in the graph."""

    def __init__(self, engine: Engine, seed: int) -> None:
        super().__init__(engine, Cache(), seed)
        self.vit, self._normalised = _UncountedVit(engine), engine.normalised

    def features(self, images: Any, adapters: Adapters) -> Tensor:
        return torch.stack([self.vit(self._normalised(images), adapter=adapter) for adapter in adapters], dim=1)

    def encode(self, images: Any, learner: Learner, **_: Any) -> Tensor:
        return learner.eval().features(self.vit, self._normalised(images))


class _Classifier(nn.Module):
    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, pixels: Tensor) -> Tensor:
        return self.scorer.by_class(self.scorer.method.score(pixels)).float()


def export_onnx(folder: Path, model: Description, made: Configuration, file: Path, unknown_share: float) -> None:
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise UserError("Exporting needs the extra `onnx`: pip install '.[onnx]'")
    if file.suffix.casefold() != ".onnx":
        raise UserError(f"The file's name must end in .onnx, which {file.name} does not.")
    encoding = made.encoding.model_copy(update={"precision": "fp32"})
    plain = Machine(device="cpu", compile=False, kernels="plain", workers=0)
    engine = Engine(build_backbone(made.weights, encoding.image_size), made.weights.fingerprint, encoding, plain)
    scorer = Scorer.load(folder, model, made, _TracedBench(engine, model.seed))
    pixels = _made_up_pixels(encoding.image_size)
    with writing_in(file.parent, "file"), replacing(file) as temporary:
        program = _traced(scorer, pixels[:2], made.method.title)
        program.model.metadata_props.update(_metadata(scorer, made, unknown_share))
        temporary.write_bytes(_serialised(program))
        _require_same_scores(temporary, scorer, pixels, made.method.title)


def _traced(scorer: Scorer, pixels: Tensor, title: str) -> Any:
    try:
        with _quietly(), code_of(type(scorer.method)), torch.no_grad():
            any_number = ({0: torch.export.Dim("image")},)
            graph = torch.export.export(_Classifier(scorer).eval(), (pixels,), dynamic_shapes=any_number, strict=False)
            return torch.onnx.export(graph, input_names=["pixels"], output_names=["scores"], dynamo=True)
    except Exception as error:  # The tracer has a kind of error for each thing that it cannot follow.
        raise UserError(
            f"{title} cannot be exported: its scoring is not one graph of tensor operations. It loops over the images, "
            f"or they choose their own adapters ({describe(error)[:160]}). Use acmap-plus for serving."
        ) from None


def _serialised(program: Any) -> bytes:
    import onnx

    proto = program.model_proto
    if sum(len(weight.raw_data) for weight in proto.graph.initializer) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise UserError("The model is larger than the 2 GB that one ONNX file can hold.")
    return bytes(proto.SerializeToString())


def _metadata(scorer: Scorer, made: Configuration, unknown_share: float) -> dict[str, str]:
    facts = {"classes": scorer.classes, "image_size": made.encoding.image_size, "crop_ratio": made.encoding.crop_ratio}
    if calibration := scorer.description.calibration:
        facts["temperature"] = calibration.temperature
    if calibration and unknown_share:
        facts["unknown_below"] = calibration.least_known_score(unknown_share)
    return {key: json.dumps(value) for key, value in facts.items()}


def _require_same_scores(file: Path, scorer: Scorer, pixels: Tensor, title: str) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for batch in (pixels[2:3], pixels[3:]):
        [found], expected = session.run(None, {"pixels": batch.numpy()}), scorer.scores(batch)
        gap = float((torch.from_numpy(found) - expected).abs().max())
        if not gap <= _TOLERANCE * max(float(expected.abs().max()), 1):
            raise UserError(f"{title} cannot be exported: the file's scores differ from its own by {gap:.2g}.")


def _made_up_pixels(side: int) -> Tensor:
    blotches = torch.rand(8, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    return (255 * functional.interpolate(blotches, side, mode="bilinear")).to(torch.uint8)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports each of its steps, and prints whole graphs when one fails."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
