"""The fully connected network that every RoI passes through."""

from collections.abc import Sequence
from itertools import pairwise

from fvcore.nn.weight_init import c2_msra_fill
from torch import Tensor, nn


class FCHead(nn.Module):
    """Linear layers of the widths `dims`, each followed by batch norm and ReLU."""

    def __init__(self, in_features: int, dims: Sequence[int]) -> None:
        super().__init__()
        # One layer in two parts, which spares a copy of the samples and keeps their rows aligned.
        self.from_samples = nn.Linear(in_features, dims[0], bias=False)
        self.from_size = nn.Linear(2, dims[0], bias=False)
        self.layers = nn.Sequential(nn.BatchNorm1d(dims[0]), nn.ReLU(inplace=True))
        for before, after in pairwise(dims):
            self.layers.append(nn.Linear(before, after, bias=False))
            self.layers.extend([nn.BatchNorm1d(after), nn.ReLU(inplace=True)])
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                c2_msra_fill(layer)

    def forward(self, samples: Tensor, size: Tensor) -> Tensor:
        """B×K×`dims[-1]`, from B×K×`in_features` samples and B×K×2 size features."""
        hidden = self.from_samples(samples) + self.from_size(size.to(samples.dtype))
        return self.layers(hidden.flatten(0, 1)).unflatten(0, samples.shape[:2])
