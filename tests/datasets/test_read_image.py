import struct
import sys
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from denet_d2.data.images import page_count, read_image, read_reduced
from denet_d2.errors import UserError

GREY = np.full((64, 96), 16, np.uint8)
GREY[8:32, 16:48] = 200
PICTURE = np.dstack([GREY] * 3)


def assert_shows(pixels, expected=PICTURE):
    assert (pixels.dtype, pixels.shape, pixels.flags.writeable) == (np.uint8, expected.shape, True)
    assert np.abs(pixels.astype(int) - expected).max() <= 2


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("CMYK", "jpg"), ("P", "gif"), ("LA", "png"), ("RGBA", "png"), ("F", "tif")],
)
def test_modes(mode, suffix, tmp_path):
    image = Image.fromarray(GREY).convert(mode)
    image.save(tmp_path / f"a.{suffix}", quality=100)
    assert_shows(read_image(tmp_path / f"a.{suffix}"))
    assert_shows(read_image(image))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("colour", [False, True])
def test_data_stored_in_16_bits(colour, bits, suffix, tmp_path):
    expected = PICTURE // np.uint8([1, 2, 4]) if colour else PICTURE
    stored = expected[..., ::-1] if colour else GREY
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), stored.astype(np.uint16) << (bits - 8))
    assert_shows(read_image(tmp_path / f"a.{suffix}"), expected)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_held_only_in_alpha_shows(ink):
    rgba = np.full((64, 96, 4), ink, np.uint8)
    rgba[..., 3] = (GREY > 100) * 255
    assert_shows(read_image(Image.fromarray(rgba)), np.where(PICTURE > 100, ink, 128))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation, suffix, tmp_path):
    image = Image.fromarray(PICTURE)
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / f"a.{suffix}", exif=image.getexif(), quality=100, lossless=True)
    expected = np.array(ImageOps.exif_transpose(image))
    assert_shows(read_image(tmp_path / f"a.{suffix}"), expected)
    assert read_reduced(tmp_path / f"a.{suffix}", 12)[1] == expected.shape[:2]


@pytest.mark.parametrize(("long_side", "width"), [(1, 12), (24, 24), (25, 48), (49, 96), (500, 96)])
def test_reduced_jpeg_keeps_its_long_side(long_side, width, tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg", quality=100)
    pixels, size = read_reduced(tmp_path / "a.jpg", long_side)
    assert_shows(pixels, PICTURE[:: 96 // width, :: 96 // width])
    assert size == (64, 96)


def test_a_callers_image_is_not_reduced(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        read_reduced(image, 12)
        assert image.size == (96, 64)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp"])
@pytest.mark.parametrize("share", [0, 0.05, 0.8])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cut_files_are_named(share, suffix, tmp_path):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(PICTURE).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=path.name):
        read_reduced(path, 1)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"gone\.jpg: No such file"):
        read_image(tmp_path / "gone.jpg")


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    png = bytearray((tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", 16_001, 16_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(UserError, match="over the limit of 256,000,000 pixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "gif", "ppm", "jp2"])
def test_pillows_limit_is_neither_changed_nor_applied(suffix, tmp_path, monkeypatch):
    assert Image.MAX_IMAGE_PIXELS == 2**30 // 12  # its default
    Image.fromarray(PICTURE).save(tmp_path / f"a.{suffix}", quality=100, lossless=True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert_shows(read_image(tmp_path / f"a.{suffix}"))
    assert Image.MAX_IMAGE_PIXELS == 10


def test_a_callers_image_is_left_as_it_was():
    image = Image.fromarray(GREY.astype(np.float32))
    image.getexif()[0x0112] = 6
    read_image(image, (20, 100))[:] = 0
    assert image.getexif()[0x0112] == 6 and np.array_equal(image, GREY)


COLOURS = PICTURE // np.uint8([1, 2, 4])


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("u1", 1), (">u2", 257), ("i2", 16), ("u4", 257), ("f2", 1 / 255), ("f8", 1)],
)
@pytest.mark.parametrize(
    "layout",
    [
        {"planarconfig": "separate", "compression": "lzw"},
        {"bigtiff": True, "tile": (32, 32), "compression": "zstd"},
    ],
)
@pytest.mark.parametrize("bands", [3, 5])
def test_tiff_types_and_layouts(dtype, scale, layout, bands, tmp_path):
    stored = (np.dstack([COLOURS, GREY, GREY])[..., :bands] * float(scale)).astype(dtype)
    stored = np.moveaxis(stored, 2, 0) if "planarconfig" in layout else stored
    options = {"planarconfig": "contig", "extrasamples": [0] * (bands - 3)} | layout
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **options)
    assert_shows(read_image(tmp_path / "a.tif"), COLOURS)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[("1", "group4"), ("P", "packbits"), ("LA", "tiff_lzw"), ("RGBA", "tiff_adobe_deflate")],
        *[
            ("CMYK", "tiff_lzw"),
            ("YCbCr", "jpeg"),
            ("RGB", "jpeg"),
            ("YCbCr", "tiff_lzw"),
            ("LAB", "raw"),
        ],
    ],
)
def test_tiffs_of_8_bits_read_as_in_pillow(mode, compression, tmp_path):
    image = Image.fromarray(COLOURS).convert(mode)
    if mode.endswith("A"):
        image.putalpha(Image.fromarray(GREY))
    image.save(tmp_path / "a.tif", compression=compression, tiffinfo={274: 6})
    with Image.open(tmp_path / "a.tif") as reference:
        expected = read_image(reference)
    assert_shows(read_image(tmp_path / "a.tif"), expected)
    assert read_reduced(tmp_path / "a.tif", 1)[1] == (96, 64)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (255 - GREY, {"photometric": "miniswhite"}),
        (65535 - GREY * np.uint16(257), {"photometric": "miniswhite"}),
        (GREY * np.uint16(16), {"bitspersample": 12}),
        (np.rot90(GREY * np.uint16(257)), {"extratags": [(274, "H", 1, 6)]}),
    ],
)
def test_grey_tiffs(stored, options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert_shows(read_image(tmp_path / "a.tif"))


def test_pages_are_counted_without_overviews(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in (GREY, GREY.T, COLOURS):
            file.write(page)
            file.write(page[::2, ::2], subfiletype=1)
    with tifffile.TiffWriter(tmp_path / "slide.tif") as file:
        for step in (1, 2, 4):
            file.write(COLOURS[::step, ::step], tile=(16, 16))
    Image.fromarray(GREY).save(tmp_path / "a.png")
    assert [page_count(tmp_path / name) for name in ("a.tif", "slide.tif", "a.png")] == [3, 1, 1]
    assert_shows(read_image(tmp_path / "a.tif", page=1), PICTURE.transpose(1, 0, 2))
    assert_shows(read_image(tmp_path / "a.tif", page=2), COLOURS)
    with pytest.raises(UserError, match="no page 3"):
        read_image(tmp_path / "a.tif", page=3)


def test_a_huge_tiff_is_refused_from_its_header(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(16_001, 16_000), dtype="u1")  # a sparse file
    with pytest.raises(UserError, match="over the limit"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("bits", [8, 10, 12])
def test_avif(bits, tmp_path):
    stored = COLOURS if bits == 8 else COLOURS.astype(np.uint16) << (bits - 8)
    content = imagecodecs.avif_encode(stored, 100, bitspersample=bits, speed=10)
    (tmp_path / "a.avif").write_bytes(content)
    assert_shows(read_image(tmp_path / "a.avif"), COLOURS)
    (tmp_path / "a.avif").write_bytes(content[:-20])
    with pytest.raises(UserError, match="damaged"):
        read_image(tmp_path / "a.avif")


@pytest.mark.parametrize("orientation", range(2, 9))
def test_avif_orientation(orientation):
    """Pillow's PyPI build wrote these files from GREY, each with that EXIF orientation."""
    image = Image.fromarray(PICTURE)
    image.getexif()[0x0112] = orientation
    path = Path(__file__).with_name("avif") / f"orientation{orientation}.avif"
    assert_shows(read_image(path), np.array(ImageOps.exif_transpose(image)))


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic(orientation, tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    image = Image.fromarray(PICTURE)
    image.getexif()[0x0112] = orientation
    heif = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
    heif.save(tmp_path / "a.HEIC", quality=-1, exif=image.getexif().tobytes())
    expected = np.array(ImageOps.exif_transpose(image))
    assert_shows(read_image(tmp_path / "a.HEIC"), expected)
    assert read_reduced(tmp_path / "a.HEIC", 1)[1] == expected.shape[:2]


def test_heic_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UserError, match=r"a\.heic: .*pip install pillow-heif"):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("exif", [b"Exif\0\0not a TIFF header", b"Exif\0\0II*\0"])
def test_a_broken_exif_block_does_not_spoil_the_pixels(suffix, exif, tmp_path):
    path = tmp_path / f"a.{suffix}"
    Image.new("RGB", (16, 8), (90, 90, 90)).save(path, exif=exif, dpi=(72, 72))
    assert_shows(read_image(path), np.full((8, 16, 3), 90))
