"""DeNet's upsampling decoder, on any backbone."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone, ResNet, build_resnet_backbone
from fvcore.nn.weight_init import c2_msra_fill, c2_xavier_fill
from torch import Tensor, nn

from ..config import choose
from ..errors import UserError
from .layers import conv_bn_relu
from .timm_backbone import TimmBackbone
from .vit_backbone import ViTBackbone, is_dinov2


def _projection(in_channels: int, out_channels: int) -> nn.Module:
    layer = nn.Conv2d(in_channels, out_channels, 1)
    c2_xavier_fill(layer)
    return layer


SKIPS: dict[str, Callable[[int, int], nn.Module | None]] = {
    "none": lambda source, target: None,
    "identity": lambda source, target: (
        nn.Identity() if source == target else _projection(source, target)
    ),
    "projection": _projection,
}


class UpsamplingConv(nn.Conv2d):
    """Nearest 2× upsampling and then a 3×3 convolution, in 4/9 of the arithmetic.

    Neighbouring taps read the same input cell, so their sums form a 4×4 transposed convolution.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, bias=False)
        c2_msra_fill(self)

    def transposed_kernel(self) -> Tensor:
        """The equivalent in×out×4×4 weights, for stride 2 and padding 1."""
        taps = F.pad(self.weight.flip(2, 3), (1, 1, 1, 1))
        rows = taps[:, :, 1:] + taps[:, :, :-1]
        kernel = (rows[..., 1:] + rows[..., :-1]).transpose(0, 1)
        return kernel.contiguous(memory_format=torch.channels_last)

    def forward(self, features: Tensor) -> Tensor:
        return F.conv_transpose2d(features, self.transposed_kernel(), stride=2, padding=1)


class DecoderStage(nn.Module):
    """Doubles the resolution of `coarse`, and adds `skip` of the `lateral` map of that size."""

    def __init__(self, in_channels: int, out_channels: int, skip: nn.Module | None) -> None:
        super().__init__()
        self.conv = UpsamplingConv(in_channels, out_channels)
        self.norm = nn.BatchNorm2d(out_channels)
        self.skip = skip

    def forward(self, coarse: Tensor, lateral: Tensor) -> Tensor:
        features = self.norm(self.conv(coarse))
        if self.skip is not None:
            features = features + self.skip(lateral)
        return F.relu_(features)


class Narrowing(nn.Module):
    """A 1×1 convolution and a residual 3×3 one, for a map that is too wide to upsample."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.project = conv_bn_relu(in_channels, out_channels, 1)
        self.mix = conv_bn_relu(out_channels, out_channels, 3)

    def forward(self, features: Tensor) -> Tensor:
        features = self.project(features)
        return features + self.mix(features)


class DeNetBackbone(Backbone):
    """Upsamples the last output of a backbone. As in an FPN, "p3" has stride 8.

    Args:
        bottom_up: A backbone whose outputs halve in resolution one after the other.
        channels: The width of each stage, coarsest first. Each doubles the resolution.
        skip: A key of `SKIPS`: how a stage adds the output of `bottom_up` that has its stride.
        top_channels: Above 0, the last output is first narrowed to so many, and is an output too.
    """

    def __init__(
        self, bottom_up: Backbone, channels: Sequence[int], skip: str, top_channels: int = 0
    ) -> None:
        super().__init__()
        shapes = bottom_up.output_shape()
        self.bottom_up = bottom_up
        self._sources = sorted(shapes, key=lambda name: -shapes[name].stride)[: len(channels) + 1]
        if not 0 < len(channels) < len(shapes):
            raise UserError(
                f"MODEL.DENET.DECODER.CHANNELS must have 1 to {len(shapes) - 1} entries for the "
                f"outputs {list(shapes)}."
            )
        build_skip = choose(SKIPS, skip, "MODEL.DENET.DECODER.SKIP")
        coarsest, *laterals = (shapes[name] for name in self._sources)
        self._size_divisibility = coarsest.stride
        self._out_feature_channels: dict[str, int] = {}
        self._out_feature_strides: dict[str, int] = {}
        self.top = Narrowing(coarsest.channels, top_channels) if top_channels else None
        self.stages = nn.ModuleList()
        in_channels = top_channels or coarsest.channels
        if top_channels:
            self._add_output(coarsest.stride, top_channels)
        for width, lateral in zip(channels, laterals, strict=True):
            self.stages.append(
                DecoderStage(in_channels, width, build_skip(lateral.channels, width))
            )
            self._add_output(lateral.stride, in_channels := width)
        self._out_features = list(self._out_feature_channels)

    def _add_output(self, stride: int, channels: int) -> None:
        name = f"p{stride.bit_length() - 1}"
        self._out_feature_channels[name], self._out_feature_strides[name] = channels, stride

    @property
    def size_divisibility(self) -> int:
        return self._size_divisibility

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        sources = self.bottom_up(images)
        coarsest, *laterals = (sources[name] for name in self._sources)
        levels = [coarsest if self.top is None else self.top(coarsest)]
        for stage, lateral in zip(self.stages, laterals, strict=True):
            levels.append(stage(levels[-1], lateral))
        return dict(zip(self._out_features, levels[self.top is None :], strict=True))


@BACKBONE_REGISTRY.register()
def build_denet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> DeNetBackbone:
    """DeNet's decoder on MODEL.DENET.BACKBONE, or else on Detectron2's ResNet."""
    name, decoder = cfg.MODEL.DENET.BACKBONE, cfg.MODEL.DENET.DECODER
    if is_dinov2(name):
        bottom_up = ViTBackbone(name)
    elif name:
        bottom_up = TimmBackbone(name, cfg.MODEL.BACKBONE.FREEZE_AT)
    else:
        cfg = cfg.clone()
        cfg.MODEL.RESNETS["OUT_FEATURES"] = ["res2", "res3", "res4", "res5"]
        bottom_up = build_resnet_backbone(cfg, input_shape)
    return DeNetBackbone(bottom_up, decoder.CHANNELS, decoder.SKIP, decoder.TOP_CHANNELS)


def find_pretrained(model: nn.Module) -> tuple[str, nn.Module | None]:
    """The part of a model that ImageNet weights are for, and the prefix of its tensors' names."""
    names = {module: name for name, module in model.named_modules()}
    for module in names:
        if isinstance(module, ResNet | TimmBackbone | ViTBackbone):
            network = module if isinstance(module, ResNet) else module.network
            return names[network] and f"{names[network]}.", network
    return "", None
