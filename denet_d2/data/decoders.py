"""Which library decodes which file. The file's content decides, not its name.

The libraries for rarer formats are imported on first use.
"""

import re
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import (
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    Jpeg2KImagePlugin,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    WebPImagePlugin,
)

from ..errors import UserError

MAX_PIXELS = 256_000_000

_TIFF = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"  # the last two are BigTIFF's
# Image.open applies Pillow's pixel limit, which turns away 200-megapixel phone photos and can be
# changed only for the whole process. These classes do not.
_PILLOW_FORMATS = {
    rb"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    rb"\x89PNG": PngImagePlugin.PngImageFile,
    rb"GIF8": GifImagePlugin.GifImageFile,
    rb"BM": BmpImagePlugin.BmpImageFile,
    rb"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
    rb"P[1-6f]": PpmImagePlugin.PpmImageFile,
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": Jpeg2KImagePlugin.Jpeg2KImageFile,
}
# EXIF's orientation for AVIF's quarter turns anticlockwise, then no flip, a vertical or a sideways.
_AVIF_ORIENTATIONS = (1, 4, 2), (8, 5, 7), (3, 2, 4), (6, 7, 5)


class Decoded(NamedTuple):
    """An image as its file stores it, before any turn or change of depth."""

    pixels: Image.Image | np.ndarray  # an H×W or H×W×3 array if it has more than 8 bits
    size: tuple[int, int]  # the full width and height, as stored
    orientation: int  # as EXIF numbers it


def _signature(path: str | Path) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(32)


def _check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise UserError(
            f"the image is over the limit of {MAX_PIXELS:,} pixels; shrink it or cut it up"
        )


def page_count(path: str | Path) -> int:
    """The pages of a TIFF file. Other files have 1."""
    if not _signature(path).startswith(_TIFF):
        return 1
    from . import tiff

    return len(tiff.list_pages(path))


def is_deep(path: str | Path) -> bool:
    """Whether `decode` gives more than 8 bits, from the header alone."""
    signature = _signature(path)
    if signature.startswith(_TIFF):
        from . import tiff

        with tiff.open_page(path, 0) as (page, _):
            return tiff.is_deep(page)
    if signature.startswith(b"\x89PNG"):
        return _is_deep_png(signature)
    if signature[4:8] == b"ftyp":  # 10-bit photos are meant for the eye, and are read at 8 bits
        return False
    with Path(path).open("rb") as stream:
        return _has_deep_mode(_open(stream, signature))


def decode(
    path: str | Path, long_side: int = MAX_PIXELS, page: int = 0, as_stored: bool = False
) -> Decoded:
    """Decode an image file. `images.read_image` is the reader for most purposes.

    Args:
        long_side: A JPEG is decoded at a smaller scale if its long side keeps this many pixels.
        page: Of a TIFF file, from 0.
        as_stored: Whether to ignore a deep TIFF's no-data value and its white-is-zero flag.

    Raises:
        UserError: If the image is too large, or lacks the page. A damaged file raises whatever
            its library does.
    """
    if page and not 0 <= page < page_count(path):
        raise UserError(f"there is no page {page}, counting from 0")
    signature = _signature(path)
    if signature.startswith(_TIFF):
        return _decode_tiff(path, page, as_stored)
    if signature[4:8] == b"ftyp" and (b"avif" in signature or b"avis" in signature):
        return _decode_avif(Path(path).read_bytes())
    with Path(path).open("rb") as file:
        image = _open(file, signature)
        width, height = image.size
        _check_size(width * height)
        if image.format == "JPEG" and max(width, height) >= 2 * long_side:
            image.draft(None, (long_side, 1) if width >= height else (1, long_side))
        pixels, _, orientation = from_pillow(image)
        if _is_deep_png(signature) and not _has_deep_mode(image):
            import imagecodecs

            # Pillow keeps only the high byte of colours, which leaves 12-bit data black.
            bands = imagecodecs.png_decode(Path(path).read_bytes())
            pixels = bands[..., :3] if bands.shape[2] > 2 else bands[..., 0]
        return Decoded(pixels, (width, height), orientation)


def from_pillow(image: Image.Image) -> Decoded:
    """Load a PIL image and read its orientation, without turning it."""
    # Loading turns a TIFF and removes its tag, so the tag is read afterwards.
    image.load()
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # viewers ignore a broken EXIF block too
        orientation = 1
    return Decoded(np.asarray(image) if _has_deep_mode(image) else image, image.size, orientation)


def _has_deep_mode(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_png(signature: bytes) -> bool:
    return signature.startswith(b"\x89PNG") and signature[24:25] == b"\x10"


def _open(file: BinaryIO, signature: bytes) -> Image.Image:
    for pattern, image_class in _PILLOW_FORMATS.items():
        if re.match(pattern, signature, re.DOTALL):
            return image_class(file)
    if re.match(rb"....ftyp(hei|hev|mif1|msf1)", signature, re.DOTALL):
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise UserError("reading HEIC needs a library: pip install pillow-heif") from None
        return HeifImageFile(file)
    return Image.open(file)


def _decode_tiff(path: str | Path, number: int, as_stored: bool) -> Decoded:
    from . import tiff

    with tiff.open_page(path, number) as (page, plane):
        _check_size(max(page.imagewidth * page.imagelength, page.size // 4))  # bands count too
        pixels = tiff.decode(page, plane, as_stored)
        size = pixels.size if isinstance(pixels, Image.Image) else pixels.shape[1::-1]
        return Decoded(pixels, size, tiff.orientation_of(page))


def _decode_avif(content: bytes) -> Decoded:
    """conda-forge's Pillow has no AVIF codec, and imagecodecs reads only the pixels."""
    import imagecodecs

    header = content.partition(b"mdat")[0]

    def box(size: int, name: bytes) -> bytes:
        return header.partition(size.to_bytes(4) + name)[2][: size - 8]

    extent = box(20, b"ispe")
    _check_size(int.from_bytes(extent[4:8]) * int.from_bytes(extent[8:]))
    pixels = imagecodecs.avif_decode(content, index=0, numthreads=1)
    if pixels.dtype != np.uint8:
        twelve_bits = box(12, b"av1C")[2] & 0x20
        pixels = (pixels >> (4 if twelve_bits else 2)).astype(np.uint8)
    turns, flip = int.from_bytes(box(9, b"irot")) & 3, box(9, b"imir")
    image = Image.fromarray(pixels)
    return Decoded(image, image.size, _AVIF_ORIENTATIONS[turns][1 + flip[0] % 2 if flip else 0])
