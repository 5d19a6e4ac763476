"""DeNet on one image, with a name for each tensor that one stage hands to the next.

An exported graph keeps these names, so that each stage of it can be checked on its own.
"""

from typing import Any

import torch
from torch import Tensor

from ..inference.exported import OUTPUTS
from ..modeling import DeNet

Tensors = dict[str, Tensor]


def run_stages(model: DeNet, image: Tensor, size: Tensor, given: Tensors | None = None) -> Tensors:
    """The graph's outputs, followed by the stages' results for a batch of one.

    Args:
        model: In evaluation mode.
        image: H×W×3 uint8 pixels.
        size: The width and height of the image without its padding, in pixels.
        given: Another run's tensors, which each stage then reads in place of this run's.
    """
    results: Tensors = {}

    def hand_on(stage: str, result: Any, *fields: str) -> Any:
        for field in fields:
            if (tensor := getattr(result, field)) is not None:
                results[name := f"{stage}_{field}"] = tensor
                result = result._replace(**{field: (given or results)[name]})
        return result

    generator, heads, sizes = model.proposal_generator, model.roi_heads, size[None]
    # TensorRT allows no operator on uint8 but a cast.
    features = model.backbone(model.normalize(image.float()[None].permute(0, 3, 1, 2)))
    maps = generator.head(features[generator.in_feature])
    maps = hand_on("corner", maps, "logits", "offsets", "log_sizes")
    rois = hand_on("roi", generator.find_rois(maps, sizes), "boxes", "log_scores")
    predictions = hand_on("head", heads.predict(features, rois.boxes), "logits", "boxes")
    boxes, scores, classes, count = (part[0] for part in heads.select(predictions, rois, sizes))
    is_real = torch.arange(len(scores)) < count
    rows = boxes.where(is_real[:, None], 0), scores.where(is_real, 0), classes.where(is_real, -1)
    return dict(zip(OUTPUTS, (*rows, count), strict=True)) | results
