"""The one image reader of training, evaluation and prediction: upright H×W×3 uint8 RGB."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..errors import UserError, unwrap
from . import decoders
from .decoders import MAX_PIXELS
from .depth import ValueRange, extremes, range_for, to_8_bits
from .file_cache import cached
from .labels import Record

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".gif", ".jp2", ".ppm", ".pgm", ".heic", ".heif"),
)
# A dataset's value range comes from this many of its deep images.
MAX_RANGE_IMAGES = 256

# ImageOps.exif_transpose also rewrites the EXIF block, which fails on some cameras' files.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Both black and white drawings on a transparent ground show against grey.
_BACKDROP = (128, 128, 128)
# What the decoders raise on a broken file.
_DAMAGE = (
    *(OSError, SyntaxError, ValueError, EOFError, TypeError),
    *(RuntimeError, LookupError, ArithmeticError, struct.error),
)

Source = str | Path | Image.Image


def read_image(source: Source, value_range: ValueRange = None, page: int = 0) -> np.ndarray:
    """Read an image, turned upright by its orientation tag.

    Args:
        source: A file or a PIL image.
        value_range: The `(black, white)` of an image of more than 8 bits; see `to_8_bits`.
        page: Of a TIFF file, from 0.

    Returns:
        H×W×3 uint8 RGB.

    Raises:
        UserError: It names the file, and says why that cannot be read.
    """
    return read_reduced(source, MAX_PIXELS, value_range, page)[0]


def read_reduced(
    source: Source, long_side: int, value_range: ValueRange = None, page: int = 0
) -> tuple[np.ndarray, tuple[int, int]]:
    """Like `read_image`, but decode a JPEG file at 1/2, 1/4 or 1/8 scale, which is faster.

    Args:
        long_side: The scale is the smallest that leaves the long side this many pixels.

    Returns:
        H×W×3 uint8 RGB, and the upright image's (height, width) at full scale.
    """
    with _naming_faults(source):
        if isinstance(source, Image.Image):
            pixels, size, orientation = decoders.from_pillow(source)
        else:
            as_stored = value_range is not None and not value_range
            pixels, size, orientation = decoders.decode(source, long_side, page, as_stored)
        if isinstance(pixels, np.ndarray):
            pixels = Image.fromarray(to_8_bits(pixels, value_range))
        rgb = _to_rgb(pixels)
    if orientation in _UPRIGHT:
        rgb = rgb.transpose(_UPRIGHT[orientation])
    return np.array(rgb), size if orientation in (5, 6, 7, 8) else size[::-1]


def page_count(path: str | Path) -> int:
    """The pages of a TIFF file, less thumbnails and pyramid levels. Other files have 1."""
    with _naming_faults(path):
        return decoders.page_count(path)


def dataset_value_range(records: Sequence[Record]) -> tuple[float, ...]:
    """Choose one `value_range` for the 16-bit and float images of a dataset, from a fixed sample.

    Args:
        records: Dataset dicts, of which only `file_name` is read.

    Returns:
        `(black, white)` in the files' own units, or `()` if every image has 8 bits.
    """

    def is_deep(path: str) -> bool:
        with _naming_faults(path):
            return not path.lower().endswith((".jpg", ".jpeg")) and decoders.is_deep(path)

    def extremes_of(path: str) -> tuple[float, float] | None:
        with _naming_faults(path):
            return extremes(np.asarray(decoders.decode(path).pixels))

    paths = sorted({str(record["file_name"]) for record in records})
    shuffled = (paths[i] for i in np.random.RandomState(0).permutation(len(paths)))
    sample = islice(filter(is_deep, shuffled), MAX_RANGE_IMAGES)
    found = [pair for pair in map(unwrap, cached("extremes", extremes_of, sample).values()) if pair]
    # A blank frame says nothing about the scenes.
    found = [(low, high) for low, high in found if low < high] or found
    return range_for(np.min(found), np.max(found)) if found else ()


@contextmanager
def _naming_faults(source: Source) -> Iterator[None]:
    try:
        yield
        return
    except (UserError, Image.DecompressionBombError) as error:
        reason = str(error)
    except UnidentifiedImageError:
        reason = "not an image in a format that can be read"
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or f"the image is damaged: {error}"
    name = getattr(source, "filename", "image") if isinstance(source, Image.Image) else source
    raise UserError(f"{name}: {reason}")


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")
        # An alpha channel that is the same everywhere draws nothing; some writers leave it at 0.
        low, high = image.getchannel("A").getextrema()
        if low != high:
            image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKDROP), image)
    return image if image.mode == "RGB" else image.convert("RGB")
