"""The transformer's features are timm's own."""

import torch
import torch.nn.functional as F

from denet_d2.modeling.backbone import find_pretrained
from denet_d2.modeling.vit_backbone import ViTBackbone


@torch.no_grad()
def test_the_features_are_timms_on_the_resized_image():
    torch.manual_seed(0)
    backbone = ViTBackbone("timm/vit_small_patch14_dinov2.lvd142m").eval()
    network = backbone.network
    network.blocks = network.blocks[:4]
    for name, weights in network.named_parameters():
        if name.endswith(("gamma", "cls_token")):
            weights.normal_()  # they start near zero, which would hide the blocks
    images = torch.randn(2, 3, 37 * 16, 37 * 16)  # timm's own positions are for 37×37 patches
    resized = F.interpolate(images, 37 * 14, mode="bilinear")
    expected = network.forward_intermediates(resized, norm=True, intermediates_only=True)
    torch.testing.assert_close(backbone(images)["c4"], torch.cat(expected, 1), atol=2e-3, rtol=0)


def test_only_the_transformer_is_pretrained_and_frozen():
    backbone = ViTBackbone("timm/vit_small_patch14_dinov2.lvd142m")
    assert find_pretrained(backbone) == ("network.", backbone.network)
    for name, weights in backbone.named_parameters():
        assert weights.requires_grad != name.startswith("network.")
    maps = backbone(torch.zeros(1, 3, 32, 80))
    for name, shape in backbone.output_shape().items():
        assert maps[name].shape == (1, shape.channels, 32 // shape.stride, 80 // shape.stride)
