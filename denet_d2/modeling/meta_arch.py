"""The whole detector, which chains its parts on padded batches."""

from typing import Any, TypeGuard

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor

from ..inputs import ImageSizes, InputSpec
from .proposals import CornerProposalGenerator
from .roi_heads import SparseROIHeads
from .structures import Detections, Targets, size_tensor

Inputs = list[dict[str, Any]]


@META_ARCH_REGISTRY.register()
class DeNet(GeneralizedRCNN):
    """A `GeneralizedRCNN` that neither loops over images nor waits for the device.

    At test time, an image's black border does not depend on its batch. It reaches to a square of
    at least `input_size`, or on a CPU without `pad_to_square` as far as the backbone needs. With
    any stock part but the backbone, such as a mask head, the parts talk through Detectron2's
    interfaces.
    """

    @configurable
    def __init__(self, *, input_size: int = 0, pad_to_square: bool = True, **parts: Any) -> None:
        super().__init__(**parts)
        self.input_size, self.pad_to_square = input_size, pad_to_square
        self.compute_dtype = torch.float32  # that of the weights
        self.static_shapes = (
            isinstance(self.proposal_generator, CornerProposalGenerator)
            and isinstance(self.roi_heads, SparseROIHeads)
            and self.roi_heads.boxes_only
        )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        spec = InputSpec.from_config(cfg)
        sizing = {"input_size": spec.side, "pad_to_square": spec.pad_to_square}
        return super().from_config(cfg) | sizing

    @property
    def input_spec(self) -> InputSpec:
        """How the model pads, on its present device and in its present mode."""
        # On a GPU, each shape would need a graph, and would split the batches.
        square = (self.pad_to_square or self.device.type != "cpu") and not self.training
        size, step = self.input_size, self.backbone.size_divisibility or 1
        return InputSpec(size, size, self.input_format, pad_to_square=square, step=step)

    def forward(self, batched_inputs: Inputs) -> Any:
        if not (self.training and self.static_shapes):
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
        spec = self.input_spec
        shapes = {spec.padded([x["image"].shape[1:]]) for x in batched_inputs}
        if len(shapes) > 1 and not spec.pad_to_square and detected_instances is None:
            return [self.inference([x], None, do_postprocess)[0] for x in batched_inputs]
        if detected_instances is not None or not self.static_shapes:
            return super().inference(batched_inputs, detected_instances, do_postprocess)
        assert not self.training
        pixels, image_sizes = self._upload(batched_inputs)
        detections = self.detect(pixels, size_tensor(image_sizes, self.device))
        if do_postprocess:
            return detections.to_outputs(batched_inputs, image_sizes)
        return detections.to_instances(image_sizes)

    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections:
        """Detections in B×3×H×W pixels from 0 to 255, whose content has B×2 width and height."""
        features = self.backbone(self.normalize(pixels))
        rois, _ = self.proposal_generator.propose(features, sizes)
        return self.roi_heads.detect(features, rois, sizes)

    def normalize(self, pixels: Tensor) -> Tensor:
        # Whole rows at a time: a CPU cannot vectorise over the three values of a pixel.
        _, channels, _, width = pixels.shape
        mean, std = (values.flatten().repeat(width) for values in (self.pixel_mean, self.pixel_std))
        rows = pixels.permute(0, 2, 3, 1).flatten(2).to(torch.float32, copy=True)
        rows.sub_(mean).mul_(1 / std)
        return rows.to(self.compute_dtype).unflatten(2, (width, channels)).permute(0, 3, 1, 2)

    def preprocess_image(self, batched_inputs: Inputs) -> ImageList:
        pixels, image_sizes = self._upload(batched_inputs)
        return ImageList(self.normalize(pixels), image_sizes)

    def _upload(self, batched_inputs: Inputs) -> tuple[Tensor, ImageSizes]:
        images = [x["image"] for x in batched_inputs]
        pixels, image_sizes = self.input_spec.batch(images, pin=self.device.type == "cuda")
        return pixels.to(self.device, non_blocking=True), image_sizes


def has_static_shapes(model: object) -> TypeGuard[DeNet]:
    """Whether a model has static shapes from pixels to boxes, as graphs and export need."""
    return isinstance(model, DeNet) and model.static_shapes
