"""A frozen DINOv2 transformer, which knows what things are, beside convolutions that see edges."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from detectron2.modeling import Backbone
from torch import Tensor, nn

from .layers import conv_bn_relu

CELL = 16
# The outputs of so many evenly spaced blocks are joined.
TAPS = 4
MAX_PLAIN_TOKENS = 1100


def is_dinov2(name: str) -> bool:
    return "patch14_dinov2" in name


def _attend(attention: Any, tokens: Tensor) -> Tensor:
    # On a CPU, plain products that fit the cache take under half the time of the fused kernel.
    is_small = not torch.compiler.is_compiling() and tokens.shape[1] <= MAX_PLAIN_TOKENS
    attention.fused_attn = not (tokens.is_cpu and is_small)
    return (
        attention(tokens) if attention.fused_attn else torch.cat([*map(attention, tokens.split(1))])
    )


class ViTBackbone(Backbone):
    """Gives "c2" and "c3" from a few convolutions, and "c4", of stride 16, from the transformer.

    Args:
        name: Such as "timm/vit_small_patch14_dinov2.lvd142m". Its weights are not loaded.
    """

    def __init__(self, name: str) -> None:
        import timm  # it is slow to import

        super().__init__()
        self.network = cast(Any, timm.create_model(name.removeprefix("timm/")))
        self.network.requires_grad_(False)
        self.fine = nn.Sequential(
            conv_bn_relu(3, 16, 3, stride=2),
            conv_bn_relu(16, 32, 3, stride=2),
            conv_bn_relu(32, 32, 3),
        )
        self.coarse = nn.Sequential(conv_bn_relu(32, 64, 3, stride=2), conv_bn_relu(64, 64, 3))
        # Resizing a cell to a patch is linear, so it joins the kernel, and no image is resized.
        patch = self.network.patch_embed.patch_size[0]
        resizing = F.interpolate(torch.eye(CELL)[None], patch, mode="linear")[0]
        self.register_buffer("resizing", resizing, persistent=False)
        self._out_features = ["c2", "c3", "c4"]
        self._out_feature_strides = {"c2": 4, "c3": 8, "c4": CELL}
        self._out_feature_channels = {"c2": 32, "c3": 64, "c4": TAPS * self.network.embed_dim}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        fine = self.fine(images)
        return {"c2": fine, "c3": self.coarse(fine), "c4": self._transform(images)}

    def _transform(self, images: Tensor) -> Tensor:
        network, embedding = self.network, self.network.patch_embed
        kernel = self.resizing @ embedding.proj.weight @ self.resizing.T
        cells = F.conv2d(images, kernel, embedding.proj.bias, CELL)
        # timm's own resizing of the positions smooths them, which no exported graph can do.
        places = network.pos_embed[:, 1:].unflatten(1, embedding.grid_size).permute(0, 3, 1, 2)
        places = F.interpolate(places, cells.shape[2:], mode="bicubic")
        first = (network.cls_token + network.pos_embed[:, :1]).expand(cells.shape[0], -1, -1)
        tokens, taps = torch.cat([first, (cells + places).flatten(2).transpose(1, 2)], 1), []
        for number, block in enumerate(network.blocks, 1):
            tokens = tokens + block.ls1(_attend(block.attn, block.norm1(tokens)))
            tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
            if number % (len(network.blocks) // TAPS) == 0:
                taps.append(network.norm(tokens[:, 1:]))
        return torch.cat(taps, 2).unflatten(1, cells.shape[2:]).permute(0, 3, 1, 2)
