"""A 3×3 convolution in half the multiplications, by Winograd's F(4, 3) along the rows.

Six mixtures of each six input rows are convolved with 1×3 kernels, and mixed into four output rows.
oneDNN no longer has such kernels for CPUs, where its direct ones already run at the peak rate.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

# From interpolation at 0, 1, −1, 2, −2 and infinity (Lavin and Gray, 2016).
INPUT_MIX = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
KERNEL_MIX_24THS = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
OUTPUT_MIX = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
# This part enters every output row once.
PART_WITH_BIAS = 1


def pays(shape: torch.Size) -> bool:
    """For an input of B×C×H×W. The mixing grows with H², and the saving with C."""
    _, channels, height, width = shape
    return channels >= max(8 * height, 128) and height * width >= 256


def row_kernels(weight: Tensor) -> Tensor:
    """Six 1×3 kernels, from one of 3×3."""
    mix = torch.tensor(KERNEL_MIX_24THS, dtype=weight.dtype) / 24
    return torch.einsum("py,oiyx->poix", mix, weight)[..., None, :]


@lru_cache(maxsize=64)
def _mixes(height: int) -> tuple[Tensor, Tensor]:
    """For all tiles of a map at once, zero padding included."""
    tiles = math.ceil(height / 4)
    forth, back = torch.zeros(6, tiles, 4 * tiles + 2), torch.zeros(tiles, 4, 6, tiles)
    for tile in range(tiles):
        forth[:, tile, 4 * tile : 4 * tile + 6] = torch.tensor(INPUT_MIX)
        back[tile, :, :, tile] = torch.tensor(OUTPUT_MIX)
    return forth.flatten(0, 1)[:, 1 : height + 1].contiguous(), back.view(4 * tiles, -1)[:height]


def convolve(
    x: Tensor, parts: Sequence[Callable[[Tensor], Tensor]], out: Tensor, add: bool
) -> Tensor:
    """Write or `add` the result to `out`, which is channels last. `parts` apply `row_kernels`."""
    _, channels, height, width = x.shape
    forth, back = _mixes(height)
    for image, target in zip(x.permute(0, 2, 3, 1), out.permute(0, 2, 3, 1), strict=True):
        mixed = (forth @ image.flatten(1)).view(6, 1, -1, width, channels).permute(0, 1, 4, 2, 3)
        results = [part(rows).permute(0, 2, 3, 1) for part, rows in zip(parts, mixed, strict=True)]
        target.view(height, -1).addmm_(back, torch.cat(results).view(back.shape[1], -1), beta=add)
    return out
