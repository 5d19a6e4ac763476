"""The transformer's features are timm's own."""

import torch
import torch.nn.functional as F
from small import lively_model, sample, small_config

from denet_d2.export.onnx_graph import to_onnx
from denet_d2.export.stages import run_stages
from denet_d2.inference.runtimes import import_extra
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


@torch.no_grad()
def test_its_graph_takes_any_shape():
    model = lively_model(small_config("denet_vit"))
    network = model.backbone.bottom_up.network
    network.blocks = network.blocks[:4]
    session = import_extra("onnxruntime").InferenceSession(
        to_onnx(model, 96, 16).SerializeToString()
    )
    image, size = sample(48, 80)["image"].permute(1, 2, 0), torch.tensor([80.0, 48])
    boxes, scores, *_ = session.run(None, {"image": image.numpy(), "size": size.numpy()})
    expected = run_stages(model, image, size)
    torch.testing.assert_close(torch.tensor(scores[:5]), expected["scores"][:5], atol=1e-4, rtol=0)
    torch.testing.assert_close(torch.tensor(boxes[0]), expected["boxes"][0], atol=0.05, rtol=0)
