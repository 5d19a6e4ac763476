"""The frames of a video, upright and with their times, through PyAV."""

import errno
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".wmv", ".asf", ".flv"),
    *(".ogv", ".mxf", ".dv", ".dav", ".rm", ".rmvb", ".nut", ".ivf", ".y4m", ".mjpeg", ".mjpg"),
    *(".h264", ".264", ".h265", ".265", ".hevc"),
)
TIMEOUT_SECONDS = 10
# By default FFmpeg studies a stream for seconds, by which its first frames are stale.
_URL_OPTIONS = {"analyzeduration": "1", "fpsprobesize": "0"}
# Formats that put each frame in a packet of its own. MPEG-TS nearly always does.
_FRAMED_FORMATS = "mpegts,mpjpeg,mov,matroska,flv,avi,asf,nut,ogg"
_PLAYLIST_FORMATS = ("hls", "dash", "sdp")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_TS_PACKET_SIZES = (188, 192, 204)


def import_av() -> Any:
    """PyAV, which is an extra because its wheels hold GPL codecs."""
    try:
        import av
    except ImportError as error:
        raise UserError(
            "Video needs PyAV, denet_d2's extra `video`. Run `pip install av`."
        ) from error
    return av


@dataclass(frozen=True)
class Frame:
    """`pixels` is upright H×W×3 uint8 BGR. Times are in seconds, from the first frame."""

    pixels: np.ndarray
    number: int
    time: float
    duration: float
    pixel_aspect: Fraction  # a pixel's width over its height


class Video:
    """A file, or a URL given as a string, to iterate over once.

    If it is cut off or damaged, a UserError follows the frames that can be read.
    """

    def __init__(self, source: Path | str) -> None:
        self._av, self._source = import_av(), source
        is_url = isinstance(source, str)
        self._name = re.sub(r"//[^/]*@", "//", str(source)) if is_url else source  # no password
        try:
            if isinstance(source, Path):  # an absolute path cannot be taken for a URL
                self._container = self._av.open(source.absolute())
            else:
                self._container = self._open_url(source)
        except self._av.FFmpegError as error:
            raise self._unreadable(error.strerror if is_url else error) from None
        self._stream = self._container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self._container.close()
            raise self._unreadable(None)
        kind = self._container.format.name
        has_size = self._container.size and kind not in _PLAYLIST_FORMATS
        self.is_live = is_url and not self._container.duration and not has_size
        if not (self.is_live and kind == "mpegts"):
            self._use_parser()
        # Each thread that decodes whole frames holds one back.
        self._stream.codec_context.thread_type = "SLICE" if self.is_live else "AUTO"
        self._fault: str | None = None

    def _open_url(self, url: str) -> Any:
        def connect(**options: str) -> Any:
            options |= _URL_OPTIONS
            return self._av.open(url, container_options=options, timeout=TIMEOUT_SECONDS)

        if url.startswith("rtsp"):  # over UDP, a camera's large frames arrive with holes
            return connect(rtsp_flags="prefer_tcp")
        try:
            # FFmpeg's parser holds a frame until the next one starts, and cannot be stopped later.
            if url.startswith(("http", "srt")):
                return connect(fflags="noparse", format_whitelist=_FRAMED_FORMATS)
        except self._av.FFmpegError as error:
            if error.errno != errno.EINVAL:  # which means another format
                raise
        return connect()

    def _use_parser(self) -> None:
        self._container.flags &= ~self._av.container.Flags.no_parse.value

    def __iter__(self) -> Iterator[Frame]:
        usual = float(1 / (self._stream.guessed_rate or 25))
        aspect = Fraction(self._stream.sample_aspect_ratio or 1)
        last, origin = None, 0.0
        with self._container:
            for frame in self._decoded():
                time = last.time + last.duration if last else 0.0
                if last is None:
                    transposed, down, right = _orientation(frame)
                if frame.time is not None:
                    if last is None or frame.time - origin <= last.time:  # the clock was reset
                        origin = frame.time - time
                    time = frame.time - origin
                pixels = frame.to_ndarray(format="bgr24")
                pixels = (pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::right]
                last = Frame(
                    np.ascontiguousarray(pixels),
                    last.number + 1 if last else 0,
                    time,
                    float(frame.duration * self._stream.time_base) or usual,
                    1 / aspect if transposed else aspect,
                )
                yield last
        if last is None:
            raise self._unreadable(self._fault)
        if self._fault:
            raise UserError(f"{self._name}: {self._fault}")

    def _decoded(self) -> Iterator[Any]:
        """Every frame that can be read. What is wrong with the rest is left in `_fault`."""
        started = damaged = torn = False
        try:
            for packet in self._container.demux():
                torn = packet.is_corrupt if packet.size else torn
                if packet.stream is not self._stream:
                    continue
                if self.is_live and not _starts_frame(packet):
                    self._use_parser()
                try:
                    frames = packet.decode()
                except self._av.FFmpegError:
                    damaged |= started  # a recording may begin between key frames
                    continue
                for frame in frames:
                    started, damaged = True, damaged or frame.is_corrupt
                    yield frame
        except self._av.FFmpegError as error:
            if not (self.is_live and error.errno == errno.EIO):  # the server ended the stream
                self._fault = f"the video breaks off: {error.strerror}"
            return
        if torn or self._is_short():
            self._fault = "the video is cut off"
        elif damaged and not self.is_live:
            self._fault = "some frames of the video are damaged"

    def _is_short(self) -> bool:
        """Whether the file has fewer bytes than it says.

        Its count of frames and its duration prove nothing: an edit list hides frames, the rate
        may vary, and the sound may be longer.
        """
        if not isinstance(self._source, Path):
            return False
        size, kind = self._container.size, self._container.format.name
        if kind == "mpegts":
            return all(size % packet for packet in _TS_PACKET_SIZES)
        with self._source.open("rb") as file:
            head = file.read(1 << 16)
        ends = (e.pos + e.size for stream in self._container.streams for e in stream.index_entries)
        return size < (max(ends, default=0) if "mp4" in kind else _stated_size(head, kind))

    def _unreadable(self, cause: object) -> UserError:
        if not isinstance(cause, str):
            known = isinstance(cause, OSError) and cause.strerror
            cause = known or "not a video in a format that can be read, or cut off"
        return UserError(f"{self._name}: {cause}")


def _starts_frame(packet: Any) -> bool:
    """Whether a packet of MPEG-TS has a time, and begins with a start code."""
    return packet.pts is not None and b"\0\0\1" in bytes(memoryview(packet)[:4])


def _stated_size(head: bytes, kind: str) -> int:
    """The bytes of a file according to its header, or 0. All ones mean that it was streamed."""
    if kind == "avi" and head[4:8] != b"\xff" * 4:
        return 8 + int.from_bytes(head[4:8], "little")
    if kind == "asf" and (start := head.find(_ASF_FILE_PROPERTIES)) >= 0:
        return int.from_bytes(head[start + 40 : start + 48], "little")
    if "matroska" in kind and (start := head.find(_MATROSKA_SEGMENT)) >= 0:
        width = 9 - head[start + 4].bit_length()  # EBML marks a number's width by its first 1 bit
        end, ones = start + 4 + width, (1 << 7 * width) - 1
        length = int.from_bytes(head[start + 4 : end]) & ones
        return 0 if length == ones else end + length
    return 0


def _orientation(frame: Any) -> tuple[bool, int, int]:
    """Whether to transpose a frame, and then the steps of its rows and columns: 1 or -1."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    # The point x, y is shown at a·x + c·y, b·x + d·y. The angle alone would miss a mirror.
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    transposed = abs(b) > abs(a)
    down, right = (b, c) if transposed else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if right < 0 else 1
