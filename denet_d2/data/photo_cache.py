"""Small copies of large photos, which take longer to decode than to train on."""

import cv2
import numpy as np

from ..devices import total_memory, usable_cores
from .depth import ValueRange
from .images import read_reduced

# Of the machine's memory, for all loader processes together.
MEMORY_SHARE = 0.2


class PhotoCache:
    """Reads photos at `long_side`, and keeps them until its share of the memory is full.

    Nothing is evicted: an epoch visits every image once, so none is likelier to be needed next.
    """

    def __init__(self, long_side: int, value_range: ValueRange = None) -> None:
        self.long_side, self.value_range = long_side, value_range
        self._room = MEMORY_SHARE * total_memory() / usable_cores()
        self._photos: dict[str, tuple[np.ndarray, tuple[int, int]]] = {}

    def read(self, path: str) -> tuple[np.ndarray, tuple[int, int]]:
        """The pixels, and the photo's full height and width."""
        if path in self._photos:
            return self._photos[path]
        pixels, size = read_reduced(path, self.long_side, self.value_range)
        width, height = (max(round(side * self.long_side / max(size)), 1) for side in size[::-1])
        photo = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), size
        if photo[0].nbytes <= self._room:
            self._room -= photo[0].nbytes
            self._photos[path] = photo
        return photo
