import os
import shutil

import pytest
from PIL import Image

from denet_d2.data import file_cache, load_dataset
from denet_d2.data.datasets import image_check
from denet_d2.errors import UserError


def test_only_changed_images_are_decoded_again(shapes, tmp_path, monkeypatch):
    data, decoded, read = shutil.copytree(shapes, tmp_path / "data"), [], image_check.read_reduced
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(file_cache, "MIN_SECONDS", 0)
    monkeypatch.setattr(image_check, "read_reduced", lambda *a: decoded.append(a[0]) or read(*a))
    assert load_dataset(data).splits == load_dataset(data).splits
    assert len(decoded) == len(set(decoded)) == 35

    image = data / "train/images/train0003.jpg"
    before = image.stat()
    image.write_bytes(bytes(before.st_size))
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    for _ in range(2):
        with pytest.raises(UserError, match="train0003"):
            load_dataset(data)
    assert decoded[35:] == [str(image)] * 2


def test_an_unusable_cache_costs_only_time(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(file_cache, "MIN_SECONDS", 0)
    splits = load_dataset(shapes).splits
    (cache,) = tmp_path.rglob("*.sqlite")
    cache.write_text("damaged" * 100)
    assert load_dataset(shapes).splits == splits


def test_pages_that_are_not_read_are_noted(shapes, tmp_path):
    photo = shutil.copytree(shapes, tmp_path / "data") / "train/images/train0003.jpg"
    with Image.open(photo) as image:
        image.save(photo.with_suffix(".tif"), save_all=True, append_images=[image])
    photo.unlink()
    (note,) = load_dataset(tmp_path / "data").notes
    assert "several pages" in note and "train0003.tif" in note
