import cv2
import numpy as np
import pytest
import tifffile

from denet_d2.data import dataset_value_range, read_image, to_8_bits
from denet_d2.data.photo_cache import PhotoCache


def scene(ground=7000, warm=7400, dtype="u2"):
    pixels = np.full((40, 60), ground, dtype)
    pixels[10:20, 10:30] = warm
    return pixels


def write(folder, *images, **options):
    for number, pixels in enumerate(images):
        tifffile.imwrite(folder / f"{number}.tif", pixels, **options)
    return [{"file_name": str(folder / f"{number}.tif")} for number in range(len(images))]


def test_a_range_maps_linearly_rounds_and_clips():
    values = np.array([[np.nan, -np.inf, 99, 100, 101.2, 355, 610, 3e38, np.inf]], np.float32)
    assert to_8_bits(values, (100, 610)).tolist() == [[0, 0, 0, 0, 1, 128, 255, 255, 255]]
    assert to_8_bits(np.int32([[2**30, 2**30 + 1]]), (2**30, 2**30 + 5)).tolist() == [[0, 51]]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.uint16([50190, 50890]), [195, 198]),
        (np.uint16([100, 4000]), [6, 249]),
        (np.int16([-100, 100]), [0, 200]),
        (np.float32([0.2, 1.5]), [51, 255]),
        (np.float32([-9999, 0.7]), [0, 156]),
    ],
)
def test_no_range_is_the_scaling_of_release_0_4(values, expected, tmp_path):
    (record,) = write(tmp_path, values[None], extratags=[(42113, "s", 0, "-9999")])
    assert read_image(record["file_name"], ())[0, :, 0].tolist() == expected


@pytest.mark.parametrize("value_range", [None, (), (0, 1)])
def test_8_bit_images_never_change(value_range, tmp_path):
    records = write(tmp_path, scene(100, 104, "u1"))
    assert np.array_equal(read_image(records[0]["file_name"], value_range)[..., 0], scene(100, 104))
    assert dataset_value_range(records) == ()


@pytest.mark.parametrize(
    ("ground", "warm", "dtype"),
    [(50190, 50890, "u2"), (-900, -850, "i2"), (291.5, 310, "f4"), (1e-6, 3e-6, "f8")],
)
def test_a_narrow_band_is_stretched(ground, warm, dtype):
    assert np.array_equal(to_8_bits(scene(ground, warm, dtype)), scene(0, 255))


@pytest.mark.parametrize("fill", [np.nan, np.inf, -9999, -32768, -3.4028235e38, 123456])
def test_no_data_sets_no_range(fill, tmp_path):
    pixels = scene(dtype="f4")
    pixels[25:] = fill
    records = write(tmp_path, pixels, extratags=[(42113, "s", 0, "123456")])
    assert dataset_value_range(records) == (7000, 7400)
    assert np.array_equal(read_image(records[0]["file_name"])[:25, :, 0], scene(0, 255)[:25])


def test_a_border_of_zeros_sets_no_range_but_still_shows():
    pixels = scene()
    pixels[25:] = 0
    assert np.unique(to_8_bits(pixels)).tolist() == [0, 51, 255]


def test_hot_pixels_set_no_range_but_a_small_hot_object_does(tmp_path):
    faulty, hot = scene(), scene()
    faulty[0, 0], faulty[30, 30], faulty[5, 5], faulty[:, 50] = 60000, 65535, 3, 30000
    hot[30:32, 30:32] = 9000
    assert dataset_value_range(write(tmp_path, faulty, scene(0, 0))) == (7000, 7400)
    assert dataset_value_range(write(tmp_path, faulty, hot)) == (7000, 9000)


def test_an_object_keeps_its_brightness_across_a_dataset(tmp_path):
    records = [{"file_name": str(tmp_path / name)} for name in ("a.png", "b.png", "c.jpg")]
    for record, pixels in zip(records, [scene(), scene(8020), scene(1, 2, "u1")], strict=True):
        cv2.imwrite(record["file_name"], pixels)
    photos = PhotoCache(60, dataset_value_range(records))
    assert [photos.read(record["file_name"])[0][15, 20, 0] for record in records[:2]] == [100, 100]
