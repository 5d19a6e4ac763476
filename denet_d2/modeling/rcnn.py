"""R-CNN from stock parts: the ROI pooler warps the pixels, and the box head is the ResNet."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    ROI_BOX_HEAD_REGISTRY,
    Backbone,
    build_resnet_backbone,
)
from torch import Tensor, nn


class PixelBackbone(Backbone):
    """Passes the image on, as the output "pixels"."""

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self._out_features = ["pixels"]
        self._out_feature_channels, self._out_feature_strides = {"pixels": channels}, {"pixels": 1}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"pixels": images}


@BACKBONE_REGISTRY.register()
def build_pixel_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> PixelBackbone:
    return PixelBackbone(input_shape.channels)


@ROI_BOX_HEAD_REGISTRY.register()
class ResNetBoxHead(nn.Module):
    """The mean of the ResNet's last output, for each warped proposal."""

    @configurable
    def __init__(self, *, resnet: Backbone) -> None:
        super().__init__()
        self.resnet = resnet
        *_, (self._last, shape) = resnet.output_shape().items()
        self.output_shape = ShapeSpec(channels=shape.channels)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {"resnet": build_resnet_backbone(cfg, input_shape)}

    def forward(self, crops: Tensor) -> Tensor:
        return self.resnet(crops)[self._last].mean((2, 3))
