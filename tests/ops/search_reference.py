"""Section 3.2 of the paper as plain loops. It shares no code with the ops."""

import math

import numpy as np
import torch

TOP_LEFT, TOP_RIGHT, BOTTOM_LEFT, BOTTOM_RIGHT = range(4)


def best_corners(values, max_corners, threshold, peaks_only):
    """Steps 1 and 2, for one corner type."""
    log_threshold = np.float32(math.log(threshold) if threshold else -math.inf)
    corners = [
        (y, x)
        for y, x in np.argwhere(values > log_threshold).tolist()
        if not peaks_only
        or values[y, x] == values[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].max()
    ]
    return sorted(corners, key=lambda corner: (-values[corner], corner))[:max_corners]


def score_box(maps, sizes, x0, y0, x1, y1):
    """Step 4: the logarithm of Equation 1, less the size penalty."""
    left = maps[TOP_LEFT, y0, x0] + maps[BOTTOM_LEFT, y1, x0]
    right = maps[TOP_RIGHT, y0, x1] + maps[BOTTOM_RIGHT, y1, x1]
    score = float(left + right)
    if sizes is not None:
        for kind, (y, x) in enumerate([(y0, x0), (y0, x1), (y1, x0), (y1, x1)]):
            score -= abs(float(sizes[2 * kind, y, x]) - math.log(x1 - x0 + 1)) / 2
            score -= abs(float(sizes[2 * kind + 1, y, x]) - math.log(y1 - y0 + 1)) / 2
    return score


def ranked_boxes(
    log_probs, max_corners=1024, threshold=0.01, peaks_only=False, log_sizes=None, min_cells=2
):
    """Every box of one image, best first, as a dict from (x0, y0, x1, y1) to its score."""
    maps = log_probs.detach().float().numpy()
    maps = np.where(np.isnan(maps), np.float32(-np.inf), maps)
    sizes = None if log_sizes is None else log_sizes.detach().float().numpy()
    corners = [best_corners(values, max_corners, threshold, peaks_only) for values in maps]

    boxes = set()
    for y0, x0 in corners[TOP_LEFT]:
        for y1, x1 in corners[BOTTOM_RIGHT]:
            boxes.add((y0, y1, x0, x1))
    for y0, x1 in corners[TOP_RIGHT]:
        for y1, x0 in corners[BOTTOM_LEFT]:
            boxes.add((y0, y1, x0, x1))

    scored = []
    with np.errstate(all="ignore"):
        for y0, y1, x0, x1 in boxes:
            if min(x1 - x0, y1 - y0) + 1 >= min_cells:
                score = score_box(maps, sizes, x0, y0, x1, y1)
                if score > -math.inf:
                    scored.append((-score, y0, y1, x0, x1))
    return {(x0, y0, x1, y1): -cost for cost, y0, y1, x0, x1 in sorted(scored)}


def assert_matches_reference(results, log_probs, max_boxes=576, log_sizes=None, **options):
    """Exactly, ties included. With `log_sizes`, up to rounding."""
    cells, scores, counts = results
    assert (cells.shape, cells.dtype) == ((len(log_probs), max_boxes, 4), torch.int64)
    assert (scores.shape, scores.dtype) == ((len(log_probs), max_boxes), torch.float32)
    assert (counts.shape, counts.dtype) == ((len(log_probs),), torch.int64)
    for image, count in enumerate(counts.tolist()):
        sizes = None if log_sizes is None else log_sizes[image]
        expected = ranked_boxes(log_probs[image], log_sizes=sizes, **options)
        assert count == min(len(expected), max_boxes)
        assert (cells[image, count:] == 0).all()
        assert (scores[image, count:] == -math.inf).all()
        found_boxes = [tuple(box) for box in cells[image, :count].tolist()]
        found_scores = scores[image, :count].tolist()
        if log_sizes is None:
            assert list(zip(found_boxes, found_scores, strict=True)) == [*expected.items()][:count]
        else:
            assert len(set(found_boxes)) == count
            assert found_scores == sorted(found_scores, reverse=True)
            for wanted in [expected[box] for box in found_boxes], [*expected.values()][:count]:
                np.testing.assert_allclose(found_scores, wanted, rtol=1e-5, atol=1e-5)
