"""Resized copies of large photos, which take longer to decode than to train on."""

import threading

import cv2
import numpy as np
from detectron2.utils import comm
from torch.utils.data import get_worker_info

from ..devices import total_memory
from .depth import ValueRange
from .images import MAX_PIXELS, read_reduced

# Of the machine's memory, for all loader processes together.
MEMORY_SHARE = 0.2
_LOCK = threading.Lock()


class PhotoCache:
    """Reads photos at `long_side` pixels, or resized by `scale`, within its share of the memory.

    Without a scale nothing is evicted: an epoch visits every image once, so none is likelier to be
    needed next. With one, it works through groups of images, so the oldest photo makes room.
    """

    def __init__(self, long_side: int, value_range: ValueRange = None, scale: float = 0) -> None:
        self.long_side, self.value_range, self.scale = long_side, value_range, scale
        self._limit, self._used = MEMORY_SHARE * total_memory() / comm.get_local_size(), 0
        self._photos: dict[str, tuple[np.ndarray, tuple[int, int]]] = {}

    def read(self, path: str) -> tuple[np.ndarray, tuple[int, int]]:
        """H×W×3 uint8 pixels, and the photo's full height and width."""
        if photo := self._photos.get(path):
            return photo
        pixels, size = read_reduced(
            path, MAX_PIXELS if self.scale else self.long_side, self.value_range
        )
        factor = min(self.scale, 1) or self.long_side / max(size)
        width, height = (max(round(side * factor), 1) for side in size[::-1])
        photo = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), size
        worker = get_worker_info()
        limit = self._limit / (worker.num_workers if worker else 1) - photo[0].nbytes
        with _LOCK:
            while self.scale and self._photos and self._used > limit:
                self._used -= self._photos.pop(next(iter(self._photos)))[0].nbytes
            if path not in self._photos and (self.scale or self._used <= limit):
                self._used += photo[0].nbytes
                self._photos[path] = photo
        return photo
