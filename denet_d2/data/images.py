"""The one image reader of training, evaluation and prediction: upright H×W×3 uint8 RGB."""

import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from denet_d2.errors import UserError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".gif", ".jp2", ".ppm", ".pgm"),
    # Pillow needs a plugin for these. Listing them gets an iPhone's photos reported, not ignored.
    *(".heic", ".heif"),
)
MAX_PIXELS = 256_000_000

# Pillow warns past its limit and refuses, from the header, at twice that. Its default would
# turn away 200-megapixel phone photos.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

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


def read_image(source: str | Path | Image.Image) -> np.ndarray:
    """Return the image as H×W×3 uint8 RGB, turned upright by its EXIF orientation."""
    return read_reduced(source, MAX_PIXELS)[0]


def read_reduced(
    source: str | Path | Image.Image, long_side: int
) -> tuple[np.ndarray, tuple[int, int]]:
    """Like `read_image`, but decode a JPEG file at 1/2, 1/4 or 1/8 scale where its long side
    stays at least `long_side`. Also return the full upright (height, width)."""
    try:
        if isinstance(source, Image.Image):
            return _upright(source, source.size)
        with Image.open(source) as image:
            width, height = image.size
            if max(width, height) >= 2 * long_side:
                image.draft(None, (long_side, 1) if width >= height else (1, long_side))
            return _upright(image, (width, height), _deep_colour(image, source))
    except Image.DecompressionBombError:
        reason = f"the image is over the limit of {MAX_PIXELS:,} pixels; shrink it or cut it up"
    except UnidentifiedImageError:
        reason = "not an image in a format that can be read"
    except (OSError, SyntaxError, ValueError, EOFError, TypeError) as error:
        reason = getattr(error, "strerror", None) or f"the image is damaged: {error}"
    name = getattr(source, "filename", "image") if isinstance(source, Image.Image) else source
    raise UserError(f"{name}: {reason}")


def _upright(
    image: Image.Image, size: tuple[int, int], deep: np.ndarray | None = None
) -> tuple[np.ndarray, tuple[int, int]]:
    # Loading turns a TIFF and removes its tag, so the tag is read afterwards.
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    rgb = _to_rgb(image if deep is None else Image.fromarray(_to_8_bits(deep)))
    if orientation in _UPRIGHT:
        rgb = rgb.transpose(_UPRIGHT[orientation])
    return np.array(rgb), size if orientation in (5, 6, 7, 8) else size[::-1]


def _deep_colour(image: Image.Image, path: str | Path) -> np.ndarray | None:
    """The pixels of a 16-bit colour file. Pillow keeps only their high byte, which leaves
    12-bit data black."""
    tiles = getattr(image, "tile", ())
    if image.mode not in ("RGB", "RGBA") or not any(";16" in str(tile[3]) for tile in tiles):
        return None
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    bgr = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    return None if bgr is None else bgr[..., ::-1]


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    elif image.has_transparency_data:
        image = image.convert("RGBA")
        # An alpha channel that is the same everywhere draws nothing; some writers leave it at 0.
        least, most = image.getchannel("A").getextrema()
        if least != most:
            image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKDROP), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale by the depth that the values use (8, 10, 12, ... bits), not that of their type."""
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    values -= values.min(initial=0)
    peak = values.max()
    if pixels.dtype.kind == "f" and peak < 2:
        white = 1
    else:
        bits = max(int(peak).bit_length(), 8)
        white = 2 ** (bits + bits % 2) - 1
    return (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
