"""The whole detector, which chains the batched cores of its parts."""

import math
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor

from .proposals import CornerProposalGenerator
from .roi_heads import SparseROIHeads
from .structures import Detections, Targets, size_tensor

Inputs = list[dict[str, Any]]


@META_ARCH_REGISTRY.register()
class DeNet(GeneralizedRCNN):
    """A `GeneralizedRCNN` that neither loops over images nor waits for the device.

    At test time, images get a black border up to a square of at least `input_size`, so that an
    image's result does not depend on its batch. With a stock proposal generator or stock ROI
    heads, the parts talk through Detectron2's interfaces.
    """

    @configurable
    def __init__(self, *, input_size: int = 0, **parts: Any) -> None:
        super().__init__(**parts)
        self.input_size = input_size
        self._has_cores = isinstance(
            self.proposal_generator, CornerProposalGenerator
        ) and isinstance(self.roi_heads, SparseROIHeads)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        input_size = min(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
        return {**super().from_config(cfg), "input_size": input_size}

    def forward(self, batched_inputs: Inputs) -> Any:
        if not (self.training and self._has_cores):
            return super().forward(batched_inputs)
        images = self.preprocess_image(batched_inputs)
        sizes = size_tensor(images.image_sizes, self.device)
        targets = Targets.from_instances([x["instances"] for x in batched_inputs], self.device)
        features = self.backbone(images.tensor)
        rois, losses = self.proposal_generator.propose(features, sizes, targets)
        if self.vis_period > 0 and get_event_storage().iter % self.vis_period == 0:
            self.visualize_training(batched_inputs, rois.to_instances(images.image_sizes))
        return losses | self.roi_heads.losses(features, rois, sizes, targets)

    def inference(
        self,
        batched_inputs: Inputs,
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> list[Any]:
        if detected_instances is not None or not self._has_cores:
            return super().inference(batched_inputs, detected_instances, do_postprocess)
        assert not self.training
        images = self.preprocess_image(batched_inputs)
        detections = self.detect(images.tensor, size_tensor(images.image_sizes, self.device))
        results = detections.to_instances(images.image_sizes)
        if do_postprocess:
            return self._postprocess(results, batched_inputs, images.image_sizes)
        return results

    def detect(self, images: Tensor, sizes: Tensor) -> Detections:
        """Detections in normalised B×3×H×W images, whose content has B×2 width and height."""
        features = self.backbone(images)
        rois, _ = self.proposal_generator.propose(features, sizes)
        return self.roi_heads.detect(features, rois, sizes)

    def preprocess_image(self, batched_inputs: Inputs) -> ImageList:
        """Pad on the host, so that one upload and one normalisation serve the batch."""
        images = [x["image"] for x in batched_inputs]
        image_sizes = [tuple(image.shape[1:]) for image in images]
        least, step = 0 if self.training else self.input_size, self.backbone.size_divisibility or 1
        height, width = (
            math.ceil(max(least, *sides) / step) * step for sides in zip(*image_sizes, strict=True)
        )
        first = images[0]
        batch = torch.zeros(
            (len(images), height, width, len(first)),
            dtype=first.dtype,
            device=first.device,
            pin_memory=first.is_cpu and self.device.type == "cuda",
        ).permute(0, 3, 1, 2)
        for slot, image in zip(batch, images, strict=True):
            slot[:, : image.shape[1], : image.shape[2]] = image
        pixels = batch.to(self.device, non_blocking=True)
        return ImageList((pixels - self.pixel_mean) / self.pixel_std, image_sizes)
