"""A 1×1 projection of one or several of the backbone's outputs."""

import torch.nn.functional as F
from torch import Tensor, nn


class LevelSum(nn.Module):
    """Projects each named output of so many channels, and sums them at the first one's size.

    The finest map alone places objects well, but says less about their class than coarser ones.
    """

    def __init__(self, in_channels: dict[str, int], out_channels: int) -> None:
        super().__init__()
        self.in_features = list(in_channels)
        self.levels = nn.ModuleList(nn.Conv2d(n, out_channels, 1) for n in in_channels.values())

    def forward(self, features: dict[str, Tensor]) -> Tensor:
        """B×`out_channels`×H×W, from the backbone's outputs by name."""
        levels = zip(self.levels, self.in_features, strict=True)
        total, *coarser = (project(features[name]) for project, name in levels)
        for level in coarser:
            total = total + F.interpolate(level, size=total.shape[2:])
        return total
