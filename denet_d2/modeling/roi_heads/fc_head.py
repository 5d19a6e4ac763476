"""The fully connected network that every RoI passes through."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from fvcore.nn.weight_init import c2_msra_fill
from torch import Tensor, nn


class LowRankLinear(nn.Module):
    """A linear layer as the product of two thin ones: Fast R-CNN's truncated SVD."""

    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(in_features, rank, bias=False)
        self.up = nn.Linear(rank, out_features, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.up(self.down(x))

    def factors_of(self, weight: Tensor) -> dict[str, Tensor]:
        """The state that comes closest to a full layer's `weight`."""
        rank = self.down.out_features
        left, values, right = torch.linalg.svd(weight.float(), full_matrices=False)
        root = values[:rank].sqrt()
        return {"down.weight": root[:, None] * right[:rank], "up.weight": left[:, :rank] * root}


def _linear(in_features: int, out_features: int, rank: int) -> nn.Module:
    if 0 < rank * (in_features + out_features) < in_features * out_features:
        return LowRankLinear(in_features, out_features, rank)
    return nn.Linear(in_features, out_features, bias=False)


class FCHead(nn.Module):
    """Linear layers, each followed by batch norm and ReLU.

    Args:
        in_features: The number of sampled values for a RoI.
        dims: The width of each layer.
        rank: If above 0, each layer that becomes smaller by it is a `LowRankLinear`.
        size_features: The length of the grid's encoding of a RoI's size.
    """

    def __init__(
        self, in_features: int, dims: Sequence[int], rank: int = 0, size_features: int = 2
    ) -> None:
        super().__init__()
        # One layer in two parts, which spares a copy of the samples and keeps their rows aligned.
        self.from_samples = _linear(in_features, dims[0], rank)
        self.from_size = nn.Linear(size_features, dims[0], bias=False)
        self.layers = nn.Sequential(nn.BatchNorm1d(dims[0]), nn.ReLU(inplace=True))
        for before, after in pairwise(dims):
            self.layers.append(_linear(before, after, rank))
            self.layers.extend([nn.BatchNorm1d(after), nn.ReLU(inplace=True)])
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                c2_msra_fill(layer)

    def forward(self, samples: Tensor, size: Tensor) -> Tensor:
        """B×K×`dims[-1]`, from B×K×`in_features` samples and B×K×`size_features`."""
        hidden = self.from_samples(samples) + self.from_size(size.to(samples.dtype))
        return self.layers(hidden.flatten(0, 1)).unflatten(0, samples.shape[:2])
