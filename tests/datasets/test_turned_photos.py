"""Label Studio states a photo's size as stored, before the turn that the file asks for."""

from pathlib import Path

import pytest
from PIL import Image

from denet_d2.data.datasets.checks import _lies_on_its_side


@pytest.mark.parametrize("orientation", range(2, 9))
def test_an_avif_file_lies_on_its_side_by_its_own_boxes(orientation):
    path = Path(__file__).with_name("avif") / f"orientation{orientation}.avif"
    assert _lies_on_its_side(str(path)) == (orientation >= 5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [5000, 100])  # where Pillow warns, and where it refuses
def test_pillows_pixel_limit_does_not_apply(limit, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (96, 64)).save(tmp_path / "a.jpg", exif=exif)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert _lies_on_its_side(str(tmp_path / "a.jpg"))
