"""What is timed, and our models as such: through `Predictor`, and stage by stage."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode

from ..checkpoint import ModelInfo
from ..config import Family
from ..data import InferenceMapper
from ..data.labels import to_proposals
from ..data.pixels import resize
from ..data.shapes import draw_scene
from ..inference import Predictor
from ..inference.compiled import CALLS_BEFORE
from ..inference.detectors import GraphDetector, fast_detector
from ..inference.folding import fold
from ..modeling import DeNet
from ..modeling.meta_arch import has_static_shapes
from ..modeling.structures import size_tensor
from .measures import Call, gigaflops, percent_outside_layers, times_in_turns
from .untrained import busy_model

USUAL_SIZE = 800, 1067  # of the stock models


@dataclass
class Subject:
    """A model on one size of input, ready to be timed.

    Attributes:
        size: The input's height and width, in pixels.
        call_for: From a batch size to the call to time.
        facts: Further columns for its rows.
        counted_call_for: The same work in a form whose memory PyTorch counts, if there is one.
    """

    name: str
    size: tuple[int, int]
    precision: str
    device: torch.device
    call_for: Callable[[int], Call]
    facts: dict[str, Any] = field(default_factory=dict)
    counted_call_for: Callable[[int], Call] | None = None


def _picture(size: tuple[int, int]) -> np.ndarray:
    return resize(np.array(draw_scene(np.random.default_rng(0))[0]), *size)


def record_of(size: tuple[int, int]) -> dict[str, Any]:
    """A model's input: a generated scene of this height and width."""
    return {"image": torch.from_numpy(_picture(size)).permute(2, 0, 1).contiguous()}


def _record_for(cfg: CfgNode) -> dict[str, Any]:
    mapper = InferenceMapper.from_config(cfg)
    side, count = mapper.max_size, mapper.proposals
    record = record_of((side, side))
    if count:
        boxes = np.sort(np.random.default_rng(0).uniform(0, side, (count, 2, 2)), axis=1)
        rows = np.column_stack([boxes.reshape(count, 4), np.zeros(count)])
        record["proposals"] = to_proposals(rows, record["image"])
    return record


def size_of(model: Any, call: Call) -> dict[str, float]:
    """The millions of parameters of `model`, and the GFLOPs of `call`."""
    return {
        "parameters_m": sum(p.numel() for p in model.parameters()) / 1e6,
        "gflops": gigaflops(call),
    }


def _stages(model: DeNet, size: tuple[int, int], seconds: float) -> dict[str, Any]:
    """The paper's Table 6 at batch 1, each stage on its own and without a CUDA graph."""
    generator, heads = model.proposal_generator, model.roi_heads
    batch, sizes = [record_of(size)], size_tensor([size], model.device)

    def corners() -> Any:
        features = model.backbone(model.preprocess_image(batch).tensor)
        return features, generator.head(features[generator.in_feature])

    features, maps = corners()
    rois = generator.find_rois(maps, sizes)
    predictions = heads.predict(features, rois.boxes)
    stages: dict[str, Call] = {
        "estimate corners": corners,
        "generate RoIs": partial(generator.find_rois, maps, sizes),
        "classify RoIs": partial(heads.predict, features, rois.boxes),
        "estimate instances": partial(heads.select, predictions, rois, sizes),
    }
    times = map(np.median, times_in_turns([*stages.values()], model.device, seconds / 4))
    return {"stages_ms": dict(zip(stages, times, strict=True)), "rois": int(rois.valid.sum())}


def untrained(info: ModelInfo) -> Any:
    """The model of `info`, with random weights that give it a full load."""
    return busy_model(info.cfg, _record_for(info.cfg))


def ours(name: str, predictor: Predictor, plain: Any, seconds: float) -> Iterator[Subject]:
    """The subjects of one of our models: on a square, and on a photo if that saves work.

    Args:
        plain: The predictor's model as it was trained, or None for an exported one.
        seconds: How long to time its stages.
    """
    side, spec = predictor.mapper.max_size, predictor.detector.input_spec
    yield from _ours_at((side, side), name, predictor, plain, seconds)
    # The peers' usual input is a 4:3 photo, on which a model may save work as they do.
    photo = round(side * USUAL_SIZE[0] / USUAL_SIZE[1]), side
    if spec and spec.padded([photo]) != spec.padded([(side, side)]):
        yield from _ours_at(photo, name, predictor, plain, seconds)


def _ours_at(
    size: tuple[int, int], name: str, predictor: Predictor, plain: Any, seconds: float
) -> Iterator[Subject]:
    picture, model, detector = _picture(size), predictor.model, predictor.untiled
    predictor.threshold = 0

    def call_for(batch: int) -> Call:
        predictor.batch_size = batch if Family(predictor.info.cfg).batched else 1
        return partial(predictor, [picture] * batch if batch > 1 else picture)

    if plain is None:
        yield Subject(name, size, detector.precision, torch.device("cpu"), call_for)
        return

    def eager_for(batch: int) -> Call:
        return partial(model, [record_of(size)] * batch)

    for _ in range(CALLS_BEFORE if seconds else 0):  # until the predictor has compiled its graphs
        predictor(picture)
    facts = size_of(plain, partial(fold(plain), [record_of(size)]))
    if has_static_shapes(model):
        facts |= _stages(model, size, seconds)
        if model.device.type == "cpu":
            layers = [module for module in model.modules() if hasattr(module, "weight")]
            facts["percent_outside_layers"] = percent_outside_layers(eager_for(1), layers, seconds)

    yield Subject(name, size, detector.precision, model.device, call_for, facts, eager_for)

    if isinstance(detector, GraphDetector):

        def replay_for(batch: int) -> Call:
            pixels, sizes = model.input_spec.batch([record_of(size)["image"]] * batch)
            return partial(graphs.replay, pixels.to(model.device), size_tensor(sizes, model.device))

        graphs = detector.graphs
        yield Subject(f"{name}, on the device", size, detector.precision, model.device, replay_for)


def on_stored_proposals(name: str, cfg: CfgNode, plain: Any) -> Subject:
    """A model that reads or writes stored proposals. As in the papers, making them is not timed."""
    record, detector = _record_for(cfg), fast_detector(plain, cfg.TEST.EXACT)
    size = tuple(record["image"].shape[1:])

    def call_for(batch: int) -> Call:
        return partial(detector, [record] * batch)

    facts = size_of(plain, partial(fold(plain), [record]))
    return Subject(name, size, detector.precision, plain.device, call_for, facts, call_for)
