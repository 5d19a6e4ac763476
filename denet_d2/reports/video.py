"""Writing video that browsers play."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from ..inference.video import Frame, import_av

TICKS = 90_000  # in a second, as in MPEG
BT709, BT601 = 1, 6  # in FFmpeg's lists of colour spaces, primaries and transfer curves


@contextmanager
def video_writer(path: Path, first: Frame) -> Iterator[Callable[[np.ndarray, Frame], None]]:
    """Write H.264 in MP4, of the size of `first`, padded to the even sides that yuv420p needs.

    Args:
        path: The file to write.
        first: The source's first frame, which also gives the frame rate and pixel aspect.

    Yields:
        A function that adds H×W×3 uint8 RGB pixels at the time of a frame.
    """
    av = import_av()
    height, width = (side + side % 2 for side in first.pixels.shape[:2])
    with av.open(path.absolute(), "w", "mp4", container_options={"movflags": "faststart"}) as file:
        rate = Fraction(1 / first.duration).limit_denominator(1001)
        # Any other preset takes nearly as long as a small model.
        stream = file.add_stream("h264", rate, {"preset": "ultrafast"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base, codec.sample_aspect_ratio = Fraction(1, TICKS), first.pixel_aspect
        codec.color_primaries = codec.color_trc = BT709
        codec.colorspace = BT601  # OpenCV's, which converts six times as fast as FFmpeg
        codec.max_b_frames = 0  # with them, MP4 misstates the length of variable-rate video

        def add(rgb: np.ndarray, source: Frame) -> None:
            rgb = np.pad(rgb, [(0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)], "edge")
            frame = av.VideoFrame.from_ndarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), "yuv420p")
            frame.time_base = codec.time_base
            frame.pts, frame.duration = round(source.time * TICKS), round(source.duration * TICKS)
            file.mux(stream.encode(frame))

        yield add
        file.mux(stream.encode())
