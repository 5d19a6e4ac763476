"""The whole detector, which chains its parts on padded batches."""

from typing import Any, TypeGuard

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..inputs import ImageSizes, InputSpec
from .proposals import CornerMaps, CornerProposalGenerator
from .roi_heads import SparseROIHeads
from .structures import Detections, Targets, size_tensor

Inputs = list[dict[str, Any]]


@META_ARCH_REGISTRY.register()
class DeNet(GeneralizedRCNN):
    """A `GeneralizedRCNN` whose training and `detect` neither loop over images nor wait for a GPU.

    With any stock part but the backbone, such as a mask head, the parts talk through Detectron2's
    interfaces. At test time, an image's result does not depend on its batch.

    Args:
        input_size: The side of the square that a test image's black border reaches to, in pixels.
        pad_to_square: If not, on a CPU the border reaches only as far as the backbone needs.
        follow_crowds: Whether `inference` raises every limit for an image with many corners.
        parts: As for `GeneralizedRCNN`.
    """

    @configurable
    def __init__(
        self,
        *,
        input_size: int = 0,
        pad_to_square: bool = True,
        follow_crowds: bool = False,
        **parts: Any,
    ) -> None:
        super().__init__(**parts)
        self.input_size, self.pad_to_square = input_size, pad_to_square
        self.follow_crowds = follow_crowds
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
        return super().from_config(cfg) | sizing | {"follow_crowds": cfg.TEST.FOLLOW_CROWDS}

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
        objects, generator = targets.boxes.shape[1], self.proposal_generator
        is_crowd = self.follow_crowds and objects > generator.search.max_corners
        rois, losses = generator.propose(features, sizes, targets, objects // 2 * is_crowd)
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
        detect = self._detect_crowds if self.follow_crowds else self.detect
        detections = detect(pixels, size_tensor(image_sizes, self.device))
        if do_postprocess:
            return detections.to_outputs(batched_inputs, image_sizes)
        return detections.to_instances(image_sizes)

    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections:
        """Detections in B×3×H×W pixels from 0 to 255, whose content has B×2 width and height."""
        features = self.backbone(self.normalize(pixels))
        rois, _ = self.proposal_generator.propose(features, sizes)
        return self.roi_heads.detect(features, rois, sizes)

    def _detect_crowds(self, pixels: Tensor, sizes: Tensor) -> Detections:
        """`detect`, with each image's limits raised as far as its corner maps ask."""
        generator, features = self.proposal_generator, self.backbone(self.normalize(pixels))
        maps = generator.head(features[generator.in_feature])
        if not any(counts := generator.count_objects(maps)):
            return self.roi_heads.detect(features, generator.find_rois(maps, sizes), sizes)
        parts = []
        for index, objects in enumerate(counts):
            one = slice(index, index + 1)
            own = CornerMaps._make(None if part is None else part[one] for part in maps)
            rois = generator.find_rois(own, sizes[one], objects)
            levels = {name: level[one] for name, level in features.items()}
            parts.append([x[0] for x in self.roi_heads.detect(levels, rois, sizes[one], objects)])
        *rows, found = zip(*parts, strict=True)
        boxes, scores, classes = (pad_sequence(list(row), batch_first=True) for row in rows)
        return Detections(boxes, scores, classes, torch.stack(found))

    def normalize(self, pixels: Tensor) -> Tensor:
        """B×3×H×W pixels from 0 to 255 as the backbone's input, in channels last."""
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
