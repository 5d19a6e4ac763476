"""Gaussian training targets."""

import torch
from torch import Tensor

# Bounds the scratch memory on crowded images.
POINTS_AT_ONCE = 64


def draw_gaussians(
    centers: Tensor, sigmas: Tensor, channels: Tensor, valid: Tensor, shape: torch.Size
) -> Tensor:
    """Draw maps that are each the maximum of their channel's Gaussians of height 1.

    Args:
        centers, sigmas: B×N×2, x then y, in cells.
        channels: B×N int64, the map of each Gaussian.
        valid: B×N bool, False for padding.
        shape: B×C×H×W, of the float32 result.
    """
    batch, depth, height, width = shape

    def profile(axis: int, length: int) -> Tensor:
        distance = torch.arange(length, device=centers.device) - centers[..., axis, None]
        # The clamp keeps products out of the denormal range, where CPUs are very slow.
        return (-0.5 * (distance / sigmas[..., axis, None]).square()).clamp(min=-20).exp()

    along_x, along_y = profile(0, width) * valid[..., None], profile(1, height)
    maps = centers.new_zeros(batch, depth, height * width, dtype=torch.float32)
    for start in range(0, centers.shape[1], POINTS_AT_ONCE):
        part = slice(start, start + POINTS_AT_ONCE)
        blobs = (along_y[:, part, :, None] * along_x[:, part, None, :]).flatten(2)
        index = channels[:, part, None].clamp(min=0).expand_as(blobs)
        maps.scatter_reduce_(1, index, blobs, "amax")
    return maps.view(shape)
