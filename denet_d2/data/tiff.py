"""The pages of a TIFF file, whatever their depth, bands and layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from .file_cache import stamp

_GDAL_NODATA, _ORIENTATION = 42113, 274
_PLAIN = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE


def list_pages(path: str | Path) -> list[tuple[int, int]]:
    """For each picture, the index of its TIFF directory and of its plane in that, both from 0.

    Thumbnails, masks and pyramid levels are not pages.
    """
    return _list_pages(path, stamp(path))


@lru_cache(16)  # reading a long stack page by page must not list it each time
def _list_pages(path: str | Path, _stamp: str) -> list[tuple[int, int]]:
    with tifffile.TiffFile(path) as file:
        pages = [page.aspage() for page in file.pages]
    if not pages:
        raise ValueError("it has no page")
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    # Slide scanners do not mark their smaller copies.
    if pages[0].is_tiled and all(page.imagewidth < pages[0].imagewidth for page in pages[1:]):
        pages = pages[:1]
    return [(page.index, plane) for page in pages for plane in range(page.imagedepth)]


@contextmanager
def open_page(path: str | Path, number: int) -> Iterator[tuple[tifffile.TiffPage, int]]:
    """Yield the directory and the plane's index for page `number`, from 0, of `list_pages`."""
    index, plane = list_pages(path)[number]
    with tifffile.TiffFile(path) as file:
        yield file.pages[index].aspage(), plane


def orientation_of(page: tifffile.TiffPage) -> int:
    """The turn that `decode`'s pixels need, in EXIF's 1 to 8. Pillow turns its own."""
    return int(page.tags.valueof(_ORIENTATION, 1)) if _is_plain(page) else 1


def _is_plain(page: tifffile.TiffPage) -> bool:
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return page.photometric in _PLAIN or is_jpeg


def is_deep(page: tifffile.TiffPage) -> bool:
    """Whether the page has more than 8 bits a value, so that `decode` gives an array."""
    has_values = _is_plain(page) and page.photometric != PHOTOMETRIC.PALETTE
    return has_values and page.dtype not in (np.bool_, np.uint8)


def decode(page: tifffile.TiffPage, plane: int, as_stored: bool) -> Image.Image | np.ndarray:
    """Read the pixels of one page.

    Args:
        page, plane: From `open_page`, whose file must still be open.
        as_stored: Whether to leave deep values as they are. Otherwise they are NaN where the
            file declares no data, and rise towards white.

    Returns:
        An image of 8 bits, or an H×W or H×W×3 array of deeper values.
    """
    file = page.parent.filehandle
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file.size:
        raise EOFError("the file is cut short")
    if not _is_plain(page):  # CMYK, Lab and YCbCr, which tifffile does not convert
        with TiffImagePlugin.TiffImageFile(file.path) as opened:
            opened.seek(page.index)
            opened.load()
            return opened
    planes = page.asarray(squeeze=False, maxworkers=1)[:, plane]
    bands = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = (np.asarray(page.colormap).T >> 8).astype(np.uint8)
        return Image.fromarray(palette.take(bands[..., 0], axis=0))
    extra = page.extrasamples[-1] if page.extrasamples else None
    has_alpha = extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA) and bands.shape[2] > 1
    count = bands.shape[2] - has_alpha
    pixels = bands[..., 0] if count == 1 else bands[..., [0, 1, 1] if count == 2 else slice(3)]
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu"

    if not is_deep(page):
        scale = np.uint8(255 // (2 ** int(np.max(page.bitspersample)) - 1))
        image = Image.fromarray(255 - pixels * scale if inverted else pixels * scale)
        if has_alpha:
            image.putalpha(Image.fromarray(bands[..., -1] * scale))
            if extra == EXTRASAMPLE.ASSOCALPHA:
                premultiplied = image.mode[:-1] + "a"
                image = Image.frombytes(premultiplied, image.size, image.tobytes()).convert(
                    image.mode
                )
        return image
    if pixels.dtype.kind == "c":
        pixels = np.abs(pixels)
    if as_stored:
        return pixels
    values = 2**page.bitspersample - 1 - pixels if inverted else pixels
    # page.nodata is 0 where the tag does not fit the type.
    if nodata := page.tags.valueof(_GDAL_NODATA):
        missing = pixels == float(nodata.replace(",", "."))
        values = np.where(missing, np.float32("nan"), values)
    return values
