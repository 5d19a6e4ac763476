"""Sources that do not wait: cameras and streams."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

import cv2
import numpy as np

from ..errors import UserError


def camera_frames(index: int) -> Iterator[np.ndarray]:
    """The BGR frames of the camera of this OpenCV index."""
    capture = cv2.VideoCapture(index)
    try:
        while (frame := capture.read()[1]) is not None:
            yield frame
    finally:
        capture.release()
    raise UserError(f"Camera {index} gives no picture.")


class Live:
    """Iterates over the newest of `frames`, and drops those that came while the caller was busy."""

    def __init__(self, frames: Iterable[np.ndarray]) -> None:
        self._frames = frames

    def __iter__(self) -> Iterator[np.ndarray]:
        newest: SimpleQueue[np.ndarray | Exception | None] = SimpleQueue()  # None is the end
        abandoned = threading.Event()

        def read() -> None:
            try:
                for frame in self._frames:
                    with suppress(Empty):
                        newest.get_nowait()
                    newest.put(frame)
                    if abandoned.is_set():
                        break
            except Exception as error:  # for the caller's thread to raise
                newest.put(error)
            newest.put(None)

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            while (item := newest.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            abandoned.set()
            reader.join()
            self._frames = ()  # frees the camera
