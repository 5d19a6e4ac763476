"""A 3×3 convolution in half the multiplications, by Winograd's F(4, 3) along the rows.

Six mixtures of each six input rows are convolved with 1×3 kernels, and mixed into four output rows.
oneDNN no longer has such kernels for CPUs, where its direct ones already run at the peak rate.
Along both axes, the weights would double again, in a layout that changes with the image's size.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# From interpolation at 0, 1, −1, 2, −2 and infinity (Lavin and Gray, 2016).
INPUT_MIX = torch.Tensor(
    (
        (4, 0, -5, 0, 1, 0),
        (0, -4, -4, 1, 1, 0),
        (0, 4, -4, -1, 1, 0),
        (0, -2, -1, 2, 1, 0),
        (0, 2, -1, -2, 1, 0),
        (0, 4, 0, -5, 0, 1),
    )
)
KERNEL_MIX_24THS = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
OUTPUT_MIX = torch.Tensor(
    ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
)
# This part enters every output row once.
PART_WITH_BIAS = 1


def pays(shape: torch.Size) -> bool:
    """For an input of B×C×H×W. Few channels do not repay the mixing, nor few cells the calls."""
    _, channels, height, width = shape
    return channels >= 128 and height * width >= 144


def row_kernels(weight: Tensor) -> Tensor:
    """Six 1×3 kernels, from one of 3×3."""
    mix = torch.tensor(KERNEL_MIX_24THS, dtype=weight.dtype) / 24
    return torch.einsum("py,oiyx->poix", mix, weight)[..., None, :]


def _mix(matrix: Tensor, tiles: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles)


def convolve(
    x: Tensor, parts: Sequence[Callable[[Tensor], Tensor]], out: Tensor, add: bool
) -> Tensor:
    """Write or `add` the result to `out`, which is channels last. `parts` apply `row_kernels`."""
    _, channels, height, width = x.shape
    tiles = math.ceil(height / 4)
    for image, target in zip(x.permute(0, 2, 3, 1), out.permute(0, 2, 3, 1), strict=True):
        rows = F.pad(image.flatten(1), (0, 0, 1, 4 * tiles + 1 - height))
        mixed = _mix(INPUT_MIX, rows.unfold(0, 6, 4).mT).transpose(0, 1).contiguous()
        mixed = mixed.view(6, 1, tiles, width, channels).permute(0, 1, 4, 2, 3)
        results = [part(own).permute(0, 2, 3, 1) for part, own in zip(parts, mixed, strict=True)]
        rows = _mix(OUTPUT_MIX, torch.cat(results).flatten(2).transpose(0, 1))
        (target.add_ if add else target.copy_)(rows.view(-1, *target.shape[1:])[:height])
    return out
