import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from denet_d2.data.images import read_image, read_reduced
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
