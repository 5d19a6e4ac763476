"""Whether an exported model computes what the original does."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Instances, pairwise_iou
from torch import Tensor

from ..inference.exported import INPUTS, OUTPUTS, OpenvinoSession
from ..inference.runtimes import import_extra, openvino_core
from ..modeling import DeNet
from ..modeling.boxes import extent
from ..modeling.structures import Detections
from .stages import Tensors, run_stages

# The tail of a result is a crowd of near ties, which any rounding reorders.
COMPARED = 10


class Tolerance(NamedTuple):
    """The minimum IoU of two boxes, and the maximum change of a score and of a layer's output."""

    iou: float
    score: float
    output: float


TOLERANCES = {
    "float32": Tolerance(0.99, 0.002, 0.005),
    **dict.fromkeys(["bfloat16", "float16"], Tolerance(0.9, 0.05, 0.2)),
    "int8": Tolerance(0.8, 0.15, 0.8),
}


def agreement(
    original: Sequence[Instances],
    exported: Sequence[Instances],
    iou: float,
    score: float,
    threshold: float = 0,
) -> Tensor:
    """For each side's best detections, whether the other side has them too.

    Args:
        original, exported: Each image's detections, best first.
        iou: The minimum IoU of two boxes that agree. They must be of one class too.
        score: The maximum difference of their scores.
        threshold: Detections under this score need no counterpart.

    Returns:
        One bool for each compared detection, of all images.
    """
    shared = []
    for pair in zip(original, exported, strict=True):
        for ours, theirs in (pair, pair[::-1]):
            best = ours[ours.scores >= threshold][:COMPARED]
            alike = pairwise_iou(best.pred_boxes, theirs.pred_boxes) >= iou
            alike &= best.pred_classes[:, None] == theirs.pred_classes
            alike &= (best.scores[:, None] - theirs.scores).abs() <= score
            # One detection cannot vouch for several copies of itself.
            shared.append((alike & (alike.cumsum(0) == 1)).any(1))
    return torch.cat(shared)


def _run_graph(path: Path, names: list[str], inputs: list[dict[str, np.ndarray]]) -> list[Tensors]:
    """The named tensors of an exported file for each input, the outputs first."""
    inner = names[len(OUTPUTS) :]
    if path.suffix.lower() == ".onnx":
        onnx = import_extra("onnx")
        graph = onnx.load_from_string(path.read_bytes())
        graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        session = import_extra("onnxruntime").InferenceSession(graph.SerializeToString())
        runs = [session.run(names, feed) for feed in inputs]
    else:
        model = openvino_core().read_model(path)
        model.add_outputs(inner)
        # As a Predictor runs it: a graph of a fixed shape has other kernels than a free one.
        runs = list(map(OpenvinoSession(model), inputs))
    return [dict(zip(names, map(torch.tensor, run), strict=True)) for run in runs]


def _ranked(run: Tensors) -> list[Instances]:
    """The RoIs and the detections."""
    scores = run["roi_log_scores"].exp()
    rois = Detections(run["roi_boxes"], scores, torch.zeros_like(scores), (scores > 0).sum(1))
    found = Detections(*(run[name][None] for name in OUTPUTS))
    return [part.to_instances([(1, 1)])[0] for part in (rois, found)]


def _compare(ours: Tensors, theirs: Tensors, limits: Tolerance) -> Iterable[tuple[str, Tensor]]:
    for name in ours:
        if name.startswith("corner") or name == "head_logits":
            yield name, (ours[name] - theirs[name]).abs() <= limits.output
    # Not by IoU: the boxes of background RoIs may be thinner than any rounding.
    boxes = ours["head_boxes"]
    sides = extent(boxes).maximum(extent(theirs["roi_boxes"])).amax(2)
    yield "head_boxes", (boxes - theirs["head_boxes"]).abs().amax(2) <= sides * (1 - limits.iou) / 2
    # No format rounds these two stages.
    for name, *pair in zip(("search", "nms"), _ranked(ours), _ranked(theirs), strict=True):
        yield name, agreement(pair[:1], pair[1:], *TOLERANCES["float32"][:2])


@torch.no_grad()
def stage_agreement(
    model: DeNet, path: Path, inputs: list[dict[str, np.ndarray]], limits: Tolerance
) -> dict[str, Tensor]:
    """For each stage of an exported file, whether each of its results is within `limits`.

    The original's stages read the graph's tensors, so that no difference carries over, and the
    images need hold no object.

    Args:
        model: The original, in evaluation mode.
        path: The .onnx or .xml file.
        inputs: The graph's inputs for each image.
    """
    images = [(torch.tensor(feed[INPUTS[0]]), torch.tensor(feed[INPUTS[1]])) for feed in inputs]
    names = list(run_stages(model, *images[0]))
    shared: dict[str, list[Tensor]] = {}
    for (image, size), theirs in zip(images, _run_graph(path, names, inputs), strict=True):
        for name, agrees in _compare(run_stages(model, image, size, theirs), theirs, limits):
            shared.setdefault(name, []).append(agrees.flatten())
    return {name: torch.cat(parts) for name, parts in shared.items()}
