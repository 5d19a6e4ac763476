"""ImageNet classifiers in torchvision's and timm's naming, and the hub that serves them."""

import os
import re
from pathlib import Path
from typing import Any

from detectron2.modeling import ResNet
from detectron2.modeling.backbone.resnet import BottleneckBlock
from detectron2.utils.file_io import PathHandler, PathManager
from torch import nn

from ..errors import UserError
from ..modeling.backbone import find_pretrained

HUB_PREFIX = "hf://"
WEIGHT_SUFFIXES = (".pth", ".pt", ".pkl", ".bin", ".safetensors")

_RENAMES = [
    (r"^conv1\.", "stem.conv1."),
    (r"^bn1\.", "stem.conv1.norm."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
    *((rf"^layer{stage}\.", f"res{stage + 1}.") for stage in range(1, 5)),
]


def is_classifier(tensors: dict[str, Any]) -> bool:
    parts = "backbone.", "proposal_generator.", "roi_heads."
    return not any(name.startswith(parts) for name in tensors)


def for_backbone(model: nn.Module, tensors: dict[str, Any], source: str) -> dict[str, Any]:
    """A classifier's tensors without its head, under the names that they have in `model`."""
    prefix, backbone = find_pretrained(model)
    if backbone is None:
        raise UserError(f"{source} is a classifier, but the backbone is no ResNet and not timm's.")
    _check_settings(model, source)
    if not isinstance(backbone, ResNet):
        return {prefix + name: tensors[name] for name in backbone.state_dict().keys() & tensors}
    return {prefix + name: value for name, value in in_detectron2_names(tensors).items()}


def in_detectron2_names(tensors: dict[str, Any]) -> dict[str, Any]:
    """A ResNet's tensors, without its head."""
    for pattern, replacement in _RENAMES:
        tensors = {re.sub(pattern, replacement, name): value for name, value in tensors.items()}
    return {name: value for name, value in tensors.items() if not name.startswith("fc.")}


def _check_settings(model: nn.Module, source: str) -> None:
    """With Detectron2's Caffe defaults every tensor fits, and the features are wrong."""
    blocks = [block for block in model.modules() if isinstance(block, BottleneckBlock)]
    if any(block.conv1.stride != (1, 1) for block in blocks):
        raise UserError(f"{source} needs MODEL.RESNETS.STRIDE_IN_1X1 False.")
    for part in model.modules():
        if hasattr(part, "pixel_std") and (
            getattr(part, "input_format", None) == "BGR"
            or (part.get_buffer("pixel_std") == 1).all()
            or part.get_buffer("pixel_mean").flatten()[0] == 103.53
        ):
            raise UserError(
                f"{source} needs INPUT.FORMAT RGB, MODEL.PIXEL_MEAN [123.675,116.28,103.53] "
                "and MODEL.PIXEL_STD [58.395,57.12,57.375]."
            )


def hub_name(source: str) -> str | None:
    """The repository that "hf://timm/resnet34.tv_in1k", or the same without hf://, names."""
    if source.startswith(HUB_PREFIX):
        return source.removeprefix(HUB_PREFIX)
    looks_like_one = (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not Path(source).parent.exists()
    )
    return source if looks_like_one and not source.endswith(WEIGHT_SUFFIXES) else None


def download(repository: str) -> Path:
    """The repository's weights, from the folder $DENET_BACKBONES if they are there."""
    file = f"{repository.rpartition('/')[2]}.safetensors"
    if (folder := os.environ.get("DENET_BACKBONES")) and Path(folder, file).is_file():
        return Path(folder, file)
    # Imported here because most commands never need it, and it is slow to import.
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)  # asking the hub for a newer file would delay every start
    # For a slow mirror this may be set to decades, which overflows in the hub's HTTP library.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # its HTTP library's errors share no base with its own
        raise UserError(
            f"Cannot get the weights {repository} ({type(error).__name__}). Download "
            f"https://huggingface.co/{repository}/resolve/main/model.safetensors as {file}, and "
            "set DENET_BACKBONES to its folder. Or train with `MODEL.WEIGHTS path/to/file`, which "
            "for a ResNet may be torchvision's .pth file."
        ) from error


class HubHandler(PathHandler):
    """Lets Detectron2's own checkpointer, and so its DefaultTrainer, load hf:// weights."""

    def _get_supported_prefixes(self) -> list[str]:
        return [HUB_PREFIX]

    def _get_local_path(self, path: str, **kwargs: Any) -> str:
        return str(download(path.removeprefix(HUB_PREFIX)))


PathManager.register_handler(HubHandler())
# iopath 0.1.9 prints a traceback when it first tries to log its telemetry.
PathManager.set_logging(False)
