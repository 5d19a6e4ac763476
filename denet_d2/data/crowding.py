"""Copies of a sample's objects side by side. A model that saw no neighbours fails in crowds."""

import numpy as np

from .labels import Labels, Sample
from .windows import stay_visible, visible_share

# As shares of the input's side: the largest object that is copied, and the square that is filled.
MAX_OBJECT, MIN_SQUARE, MAX_SQUARE = 1 / 8, 0.25, 0.45
# The background around a copy, on each side, is up to this share of its size.
MAX_MARGIN = 0.3
MAX_COPIES = 32


def crowded(sample: Sample, min_visible: float, rng: np.random.Generator) -> Sample:
    """Fill a square with rows of the small objects that are whole and stand alone."""
    source, (boxes, classes) = sample[0], sample[1][:2]
    side, sizes = source.shape[-1], boxes[:, 2:] - boxes[:, :2]
    if not 0 < len(boxes) <= MAX_COPIES:
        return sample
    room = boxes + np.hstack([-sizes, sizes]) * MAX_MARGIN + [-1, -1, 1, 1]
    alone = [stay_visible(boxes, own, 0).sum() == 1 for own in room]
    whole = (room.min(1) >= 0) & (room.max(1) <= side)
    if not len(usable := np.flatnonzero(alone & whole & (sizes.max(1) <= MAX_OBJECT * side))):
        return sample
    image, width = source.clone(), int(side * rng.uniform(MIN_SQUARE, MAX_SQUARE))
    left, top = x, y = rng.integers(side - width, size=2)
    bottom, margin, copies, kinds, patches = y, rng.uniform(0, MAX_MARGIN), [], [], []
    for index in rng.choice(usable, MAX_COPIES):
        around = np.tile(sizes[index], 2) * margin * rng.random(4) * [-1, -1, 1, 1]
        x0, y0, x1, y1 = (boxes[index] + around + [0, 0, 1, 1]).astype(int)
        if x + x1 - x0 > left + width:
            x, y = left, bottom
        if y + y1 - y0 > top + width:
            break
        image[:, y : y + y1 - y0, x : x + x1 - x0] = source[:, y0:y1, x0:x1]
        copies.append(boxes[index] + [x - x0, y - y0] * 2)
        kinds.append(classes[index])
        patches.append([x, y, x + x1 - x0, y + y1 - y0])
        x, bottom = x + x1 - x0, max(bottom, y + y1 - y0)
    hidden = sum(visible_share(boxes, np.array(patch)) for patch in patches)
    kept = 1 - hidden >= min_visible
    return image, Labels(np.vstack([boxes[kept], copies]), np.append(classes[kept], kinds))
