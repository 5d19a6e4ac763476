"""Sources that do not wait: cameras and streams."""

import threading
from collections.abc import Iterable, Iterator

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
        changed, over = threading.Condition(), threading.Event()
        newest: list[np.ndarray] = []
        errors: list[Exception] = []

        def read() -> None:
            try:
                for frame in self._frames:
                    with changed:
                        newest[:] = [frame]
                        changed.notify()
                    if over.is_set():
                        break
            except Exception as error:  # for the caller's thread to raise
                errors.append(error)
            with changed:
                over.set()
                changed.notify()

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: newest or over.is_set())
                    if not newest:
                        break
                    frame = newest.pop()
                yield frame
        finally:
            over.set()
            reader.join()
            self._frames = ()  # frees the camera
        if errors:
            raise errors[0]
