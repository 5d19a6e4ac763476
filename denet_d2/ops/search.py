"""The corner search of section 3.2 of the paper.

B: images. H, W: a corner map's height and width, in cells. K: `max_boxes`.
"""

import math

import torch
from torch import Tensor

from .checks import MAX_COUNT, check_companion, check_count, check_floating, check_fraction
from .extension import EXTENSION, has_kernel, is_exporting
from .tensor_search import search_all_pairs


def search_corners(
    log_probs: Tensor,
    max_boxes: int = 576,
    max_corners: int = 1024,
    threshold: float = 0.01,
    peaks_only: bool = False,
    log_sizes: Tensor | None = None,
    min_cells: int = 2,
) -> tuple[Tensor, Tensor, Tensor]:
    """Finds the best boxes that have a likely corner at both ends of either diagonal.

    A box scores (top-left + bottom-left) + (top-right + bottom-right), in float32. Among equal
    corners the lower (y, x) wins, and among equal boxes the lower (y0, y1, x0, x1). NaN counts as
    −inf, and a box that scores −inf is not returned. No gradient flows through the result.

    Args:
        log_probs: B×4×H×W log-probabilities: top-left, top-right, bottom-left, bottom-right.
        max_boxes: The most boxes to return for an image, N² in the paper.
        max_corners: The most corners of each type that seed a pair, M in the paper.
        threshold: The probability that such a corner must exceed, λ in the paper.
        peaks_only: Whether it must also be the maximum of its 3×3 neighbourhood.
        log_sizes: B×8×H×W: for each corner type in turn, its guess of the box's log width and log
            height, in cells. Half of each guess's absolute error comes off the score.
        min_cells: The least width and height of a box.

    Returns:
        cells: B×K×4 int64 x0, y0, x1, y1, inclusive; 0 after `counts[b]`.
        scores: B×K float32, best first; −inf after `counts[b]`.
        counts: B int64.
    """
    if not torch.jit.is_tracing():  # The tracer warns of every comparison of sizes.
        _check_maps(log_probs, log_sizes)
    check_count("max_boxes", max_boxes)
    check_count("max_corners", max_corners, maximum=None)
    check_count("min_cells", min_cells)
    check_fraction("threshold", threshold)
    arguments = (
        log_probs.detach().float(),
        max_boxes,
        min(max_corners, MAX_COUNT),
        math.log(threshold) if threshold > 0 else -math.inf,
        bool(peaks_only),
        None if log_sizes is None else log_sizes.detach().float(),
        min_cells,
    )
    if is_exporting():
        return search_all_pairs(*arguments, order_ties=False)
    if has_kernel(log_probs.device.type):
        return torch.ops.denet_d2.search_corners(*arguments)
    return search_all_pairs(*arguments)


def _check_maps(log_probs: Tensor, log_sizes: Tensor | None) -> None:
    check_floating("log_probs", log_probs)
    if log_probs.dim() != 4 or log_probs.shape[1] != 4:
        raise ValueError(f"log_probs must be B×4×H×W, got {tuple(log_probs.shape)}")
    batch_size, _, height, width = log_probs.shape
    if not 1 <= height * width <= MAX_COUNT:
        raise ValueError(f"log_probs must have 1 to {MAX_COUNT} cells, got {height}×{width}")
    if log_sizes is not None:
        check_floating("log_sizes", log_sizes)
        check_companion("log_sizes", log_sizes, (batch_size, 8, height, width), log_probs)


def _empty_results(log_probs: Tensor, max_boxes: int, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    batch_size = log_probs.shape[0]
    return (
        log_probs.new_empty((batch_size, max_boxes, 4), dtype=torch.int64),
        log_probs.new_empty((batch_size, max_boxes)),
        log_probs.new_empty((batch_size,), dtype=torch.int64),
    )


if not EXTENSION.problem:
    torch.library.register_fake("denet_d2::search_corners", _empty_results)
