"""Any of timm's convolutional networks as a Detectron2 backbone."""

from typing import Any

import torch
from detectron2.modeling import Backbone
from torch import Tensor

from ..errors import UserError

STRIDES = 4, 8, 16, 32


class TimmBackbone(Backbone):
    """The outputs of stride 4 to 32 of a timm network, as "c2" to "c5".

    Args:
        name: Such as "timm/mobilenetv4_conv_small.e2400_r224_in1k". Its weights are not loaded.
        freeze_at: As MODEL.BACKBONE.FREEZE_AT: what the outputs up to stride 2**`freeze_at` are
            computed from does not learn. Batch norm's statistics still follow the data.
    """

    @torch.inference_mode(False)  # the probe below needs gradients
    def __init__(self, name: str, freeze_at: int = 0) -> None:
        import timm  # it is slow to import

        super().__init__()
        try:
            if not timm.is_model(model := name.removeprefix("timm/")):
                raise ValueError("timm has no such model")
            self.features = timm.create_model(model, features_only=True, feature_cls="getter")
            maps = self.features.eval()(torch.zeros(1, 3, 128, 160))
            by_stride = {128 // one.shape[2]: index for index, one in enumerate(maps)}
            if not all(
                maps[by_stride.get(s, 0)].shape[2:] == (128 // s, 160 // s) for s in STRIDES
            ):
                raise ValueError(f"its maps have the strides {list(by_stride)}")
        except Exception as error:  # each network has its own checks
            raise UserError(
                f"The backbone {name} does not fit: it must take any input size and give maps of "
                f"the strides {STRIDES} ({error})."
            ) from error
        self._indices = {f"c{level}": by_stride[2**level] for level in range(2, 6)}
        self._out_features = list(self._indices)
        self._out_feature_strides = dict(zip(self._indices, STRIDES, strict=True))
        self._out_feature_channels = {key: maps[at].shape[1] for key, at in self._indices.items()}
        # Unused weights are frozen too, as several processes would wait for their gradients.
        frozen = [maps[index] for stride, index in by_stride.items() if stride <= 2**freeze_at]
        learning = self._sources([maps[by_stride[s]] for s in STRIDES]) - self._sources(frozen)
        for parameter in self.parameters():
            parameter.requires_grad_(parameter in learning)
        self.train()

    @property
    def network(self) -> Any:
        """The classifier, without its last layers."""
        return self.features.model

    def _sources(self, maps: list[Tensor]) -> set[Tensor]:
        """The parameters that the maps are computed from."""
        sums, parameters = [x.sum() for x in maps if x.requires_grad], list(self.parameters())
        slopes = (
            torch.autograd.grad(sums, parameters, None, True, allow_unused=True) if sums else ()
        )
        return {p for p, slope in zip(parameters, slopes, strict=False) if slope is not None}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.features(images)
        return {name: maps[index] for name, index in self._indices.items()}
