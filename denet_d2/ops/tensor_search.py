"""The corner search in plain tensor operations of static shape, for export and other devices.

It scores every pair, so time and memory grow with M².

B: images. H, W: a map's height and width. M: seeds of each corner type. K: `max_boxes`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

TOP_LEFT, TOP_RIGHT, BOTTOM_LEFT, BOTTOM_RIGHT = range(4)


def search_all_pairs(
    log_probs: Tensor,
    max_boxes: int,
    max_corners: int,
    log_threshold: float,
    peaks_only: bool,
    log_sizes: Tensor | None,
    min_cells: int,
    order_ties: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """See `search_corners`. Without `order_ties`, it uses only operators that every runtime has."""
    height, width = log_probs.shape[2:]
    # NaN fails the comparison. With `isnan`, OpenVINO 2026.5 gives zeros on a CPU without AVX-512.
    log_probs = log_probs.where(log_probs > -math.inf, -math.inf)
    seed_count = min(max_corners, height * width)
    seeds, is_real = _pick_seeds(log_probs, seed_count, log_threshold, peaks_only, order_ties)
    rows = seeds // width
    columns = seeds - rows * width

    # Everything below is B×2×M×M: the diagonal, its top seed and its bottom seed.
    def tops(values: Tensor) -> Tensor:
        return values[:, :2, :, None]

    def bottoms(values: Tensor) -> Tensor:
        return torch.stack([values[:, BOTTOM_RIGHT], values[:, BOTTOM_LEFT]], 1)[:, :, None, :]

    y0, y1 = tops(rows), bottoms(rows)
    is_main_diagonal = torch.arange(2, device=seeds.device)[:, None, None] == 0
    x0 = torch.where(is_main_diagonal, tops(columns), bottoms(columns))
    x1 = torch.where(is_main_diagonal, bottoms(columns), tops(columns))
    corners = [y * width + x for y in (y0, y1) for x in (x0, x1)]

    terms = [_read(log_probs[:, kind], cells) for kind, cells in enumerate(corners)]
    scores = (terms[TOP_LEFT] + terms[BOTTOM_LEFT]) + (terms[TOP_RIGHT] + terms[BOTTOM_RIGHT])
    box_width, box_height = x1 - x0 + 1, y1 - y0 + 1
    if log_sizes is not None:
        scores = scores - _size_penalty(log_sizes, corners, box_width, box_height)

    # A box that both diagonals find belongs to the main one.
    is_seed = torch.zeros_like(log_probs.flatten(2)).scatter(2, seeds, is_real.float()) > 0
    is_repeat = ~is_main_diagonal & _read(is_seed[:, TOP_LEFT], corners[TOP_LEFT])
    is_repeat = is_repeat & _read(is_seed[:, BOTTOM_RIGHT], corners[BOTTOM_RIGHT])
    is_box = tops(is_real) & bottoms(is_real) & (box_width >= min_cells) & (box_height >= min_cells)
    scores = scores.where(is_box & ~is_repeat & (scores > -math.inf), -math.inf).flatten(1)

    places = (((y0 * height + y1) * width + x0) * width + x1).flatten(1) if order_ties else None
    box_count = min(max_boxes, 2 * seed_count**2)
    scores, best = _best_first(scores, box_count, places)
    edges = [edge.expand_as(x0).flatten(1).gather(1, best) for edge in (x0, y0, x1, y1)]
    is_found = scores > -math.inf
    cells = torch.stack(edges, 2).masked_fill(~is_found[:, :, None], 0)
    if box_count < max_boxes:
        cells = F.pad(cells, (0, 0, 0, max_boxes - box_count))
        scores = F.pad(scores, (0, max_boxes - box_count), value=-math.inf)
    return cells, scores, is_found.sum(1)


def _pick_seeds(
    log_probs: Tensor, count: int, log_threshold: float, peaks_only: bool, order_ties: bool
) -> tuple[Tensor, Tensor]:
    """Returns B×4×M indices into H×W, and which of them are seeds rather than padding."""
    is_eligible = log_probs > log_threshold
    if peaks_only:
        is_eligible = is_eligible & (log_probs >= F.max_pool2d(log_probs, 3, stride=1, padding=1))
    values = log_probs.masked_fill(~is_eligible, -math.inf).flatten(2)
    places = torch.arange(values.shape[2], device=values.device).expand_as(values)
    values, seeds = _best_first(values, count, places if order_ties else None)
    return seeds, values > -math.inf


def _best_first(scores: Tensor, count: int, places: Tensor | None) -> tuple[Tensor, Tensor]:
    """`topk` over the last dimension. Given `places`, the lower one wins among equal scores."""
    values, best = scores.topk(count)
    if places is None:
        return values, best
    cut = values[..., -1:]
    priority = places.masked_fill(scores > cut, -1)
    priority = priority.masked_fill(scores < cut, torch.iinfo(places.dtype).max)
    best = priority.topk(count, largest=False).indices
    best = best.gather(-1, places.gather(-1, best).argsort())
    values, order = scores.gather(-1, best).sort(descending=True, stable=True)
    return values, best.gather(-1, order)


def _read(maps: Tensor, cells: Tensor) -> Tensor:
    """Reads one map for each image at indices into H×W."""
    return maps.flatten(1).gather(1, cells.flatten(1)).view_as(cells)


def _size_penalty(
    log_sizes: Tensor, corners: list[Tensor], width: Tensor, height: Tensor
) -> Tensor:
    log_width, log_height = (size.clamp(min=1).float().log() for size in (width, height))
    errors = [
        (_read(log_sizes[:, 2 * kind], cells) - log_width).abs()
        + (_read(log_sizes[:, 2 * kind + 1], cells) - log_height).abs()
        for kind, cells in enumerate(corners)
    ]
    return 0.5 * sum(errors[1:], errors[0])
