"""A 3×3 convolution in half the multiplications, by Winograd's F(4, 3) along the rows.

Six mixtures of each six input rows are convolved with 1×3 kernels, and mixed into four output rows.
OpenVINO has no such kernels for CPUs, where its direct ones already run at the peak rate.
Along both axes, the weights would double again, in a layout that changes with the image's size.
"""

import numpy as np
import torch
from torch import Tensor

# The method interpolates at these points and at infinity (Lavin and Gray, 2016). They magnify
# rounding less than the usual 0, ±1 and ±2, and every factor of the mixes is exact in bfloat16.
POINTS = 0, 5 / 8, -5 / 8, 3 / 2, -3 / 2


def _powers(count: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])


_INTERPOLATION = np.linalg.inv(_powers(6)).T.round(12)
# The kernels take each mixture's last factor, which spares the inputs a multiplication.
_LAST = np.array([[row[row != 0][-1]] for row in _INTERPOLATION])
INPUT_MIX, KERNEL_MIX, OUTPUT_MIX = map(
    torch.Tensor, (_INTERPOLATION / _LAST, _powers(3) * _LAST, _powers(4).T)
)
# How much of the bias each part takes, so that every output row gets it once.
BIAS_SHARES = 0, *np.linalg.solve(_powers(4)[1:5].T, np.ones(4)).tolist(), 0


def row_kernels(weight: Tensor) -> Tensor:
    """Six 1×3 kernels, from one of 3×3."""
    return torch.einsum("py,oiyx->poix", KERNEL_MIX, weight)[..., None, :]
