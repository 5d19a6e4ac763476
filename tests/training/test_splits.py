import hashlib
import shutil
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from denet_d2.data import Dataset, load_dataset
from denet_d2.data.datasets import summarize
from denet_d2.data.fingerprints import fingerprints, were_trained_on
from denet_d2.data.groups import videos
from denet_d2.data.hold_out import hold_out
from denet_d2.data.splits import split_to_score, training_and_validation
from denet_d2.errors import UserError

SCENE = cv2.GaussianBlur(np.random.default_rng(0).random((32, 2000)), (0, 0), 4)
SCENE = cv2.normalize(SCENE, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def record(path, pixels=None, category=0):
    """Without `pixels`, the image is noise that follows from its name."""
    if not path.exists():
        seed = list(path.name.encode())
        noise = np.random.default_rng(seed).integers(0, 256, (32, 32), np.uint8)
        path.parent.mkdir(exist_ok=True)
        cv2.imwrite(str(path), noise if pixels is None else pixels)
    return {"file_name": str(path), "annotations": [{"category_id": category}]}


def copy_of(original, path):
    return original | {"file_name": str(shutil.copy(original["file_name"], path))}


def pan(folder, pattern, count, start=0):
    return [record(folder / pattern.format(n), SCENE[:, start + n :][:, :32]) for n in range(count)]


def borders(frames, held):
    return sum((a in held) != (b in held) for a, b in pairwise(frames))


def known(records):
    return frozenset(fingerprints(records))


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    return lambda *names: [record(folder / f"{name}.jpg") for name in names]


@pytest.fixture
def dataset(records):
    return lambda **splits: Dataset(["a"], {k: records(*v) for k, v in splits.items()}, "voc")


def test_an_image_is_known_by_its_content_or_as_release_0_4_knew_it(tmp_path):
    files = {"old.jpg": b"0123456789", "new.jpg": b"abc", "other.jpg": b"abd", "copy.png": b"abc"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    images = [{"file_name": str(tmp_path / name)} for name in files]
    assert fingerprints(images)[1] == hashlib.sha256(b"abc").hexdigest()[:16]
    trained_on = known(images[1:2]) | {"38cb45e8b1f4"}  # as 0.4 stored old.jpg
    assert were_trained_on(images, trained_on) == [True, True, False, True]


@settings(max_examples=30)
@given(photos=st.integers(2, 60), empty=st.integers(0, 60), random=st.randoms())
def test_the_held_out_part_is_fixed_has_boxes_and_keeps_copies_together(
    records, photos, empty, random
):
    images = records(*(f"{n}_jpg.rf.{copy}" for n in range(photos) for copy in "ab"))
    images += [record | {"annotations": []} for record in records(*range(empty))]
    kept, held = hold_out(images)
    assert len(kept) + len(held) == len(images) and len(held) <= max(0.1 * len(images) + 2, 2)
    assert any(r["annotations"] for r in kept) and any(r["annotations"] for r in held)
    photos_of = [{r["file_name"].partition(".rf.")[0] for r in part} for part in (kept, held)]
    assert not photos_of[0] & photos_of[1]
    random.shuffle(images)
    assert all(record in held for record in hold_out(images)[1])


def test_validation_never_has_a_training_image(dataset, records):
    data = dataset(train=range(10), val=range(8, 14), trainval=range(14))
    assert training_and_validation(data, None, "valid") == (
        records(*range(10)),
        records(10, 11, 12, 13),
    )
    assert training_and_validation(data, "trainval", None) == hold_out(records(*range(14)))


def test_renamed_copies_are_not_validated_on(records, tmp_path):
    photos = records(*range(30))
    copies = [copy_of(photo, tmp_path / f"copy{n}.jpg") for n, photo in enumerate(photos)]
    data = Dataset(["a"], {"train": photos, "val": copies[:3] + records(30)}, "voc")
    assert training_and_validation(data, None, None)[1] == records(30)
    kept, held = hold_out(photos + copies)
    assert len(held) == 6 and not known(kept) & known(held)


def test_inspect_counts_renamed_copies(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    shutil.copy(data / "train/images/train0003.jpg", data / "val/images/val0000.jpg")
    assert (
        "Images of val that are in train too: 1." in summarize(load_dataset(data), 512)["warnings"]
    )


def test_validation_leaves_out_what_the_parent_model_trained_on(dataset, records, caplog):
    data = dataset(train=range(40), val=range(40, 44))
    assert training_and_validation(data, None, None, known(records(40, 41)))[1] == records(42, 43)
    kept, held = training_and_validation(data, None, None, known(records(*range(6, 44))))
    assert len(held) == 3 and known(held) < known(records(*range(6))) and len(kept) == 37
    kept, held = hold_out(data.splits["train"])
    assert hold_out(data.splits["train"], known(kept)) == (kept, held)
    assert "scores too high" not in caplog.text
    parts = training_and_validation(data, None, None, known(records(*range(44))))
    assert parts == tuple(data.splits.values()) and "scores too high" in caplog.text


def test_version_1_is_the_split_of_release_0_4(dataset, records):
    assert training_and_validation(dataset(train=range(40)), None, None, version=1)[1] == records(
        26, 34, 36, 38
    )


@pytest.mark.parametrize(
    "pattern",
    ["clip_{:06}.jpg", "frame_{}.png", "clip_mp4-{}_jpg.rf.a.jpg", "{:04}.png", "IMG_{}.jpg"],
)
def test_a_single_video_is_split_in_a_block(pattern, tmp_path):
    frames = pan(tmp_path, pattern, 120)
    assert hold_out(sorted(frames, key=str))[1] == sorted(frames[-12:], key=str)


def test_frames_may_be_named_by_their_time_too(tmp_path):
    names = [f"cam{c}_frame{n}_{9000 * c + 40 * n}ms.png" for c in range(2) for n in range(3)]
    assert videos([str(tmp_path / name) for name in names]) == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("pattern", ["cam%d_{:03}.png", "take%d/{}.png", "frame{}_cam%d.png"])
def test_one_of_many_videos_is_held_out_whole(pattern, tmp_path):
    clips = [pan(tmp_path, pattern % n, 15, start=100 * n) for n in range(8)]
    assert hold_out([frame for clip in clips for frame in clip])[1] in clips


def test_training_keeps_most_of_a_class_that_one_video_has(tmp_path):
    clips = [[record(tmp_path / f"clip{c}_{n}.png", None, c) for n in range(40)] for c in range(4)]
    held = hold_out([frame for clip in clips for frame in clip])[1]
    assert len(held) == 16 and sum(borders(clip, held) for clip in clips) == 2


def test_a_video_with_two_labelled_frames_is_still_split(tmp_path):
    frames = pan(tmp_path, "frame_{}.png", 40)
    parts = hold_out(frames[:2] + [frame | {"annotations": []} for frame in frames[2:]])
    assert [sum(bool(r["annotations"]) for r in part) for part in parts] == [1, 1]


@pytest.mark.parametrize("pattern", ["IMG_{:04}.png", "BloodImage_{:05}.png", "{:06}.png"])
def test_photos_sorted_by_subject_get_a_fair_sample(pattern, tmp_path):
    noise = np.random.default_rng(0).integers(0, 100, (200, 32, 32), np.uint8)
    subjects = [SCENE[:, n // 50 * 100 :][:, :32] // 2 + noise[n] for n in range(200)]
    photos = [record(tmp_path / pattern.format(n), subjects[n], n // 50) for n in range(200)]
    held = hold_out(photos)[1]
    assert len(held) == 20 and borders(photos, held) > 25
    assert {photo["annotations"][0]["category_id"] for photo in held} == {0, 1, 2, 3}


@pytest.mark.parametrize("folder", ["bccd/JPEGImages", "VOC2007/JPEGImages", "coco/val2017"])
def test_real_photos_are_no_video(real_data, folder):
    assert not videos([str(path) for path in Path(real_data, folder).iterdir()])


def test_scoring_prefers_test_then_val_then_the_held_out_part(shapes):
    data = load_dataset(shapes)
    for name in ("test", "val"):
        assert split_to_score(data, None) == (name, data.splits.pop(name))
    training, held_out = training_and_validation(data, None, None)
    assert split_to_score(data, None, known(training))[1] == held_out


def test_training_images_are_scored_only_on_request(dataset, records):
    data, trained_on = dataset(val=range(3)), known(records(*range(3)))
    with pytest.raises(UserError, match="--split val"):
        split_to_score(data, None, trained_on)
    assert split_to_score(data, "val", trained_on) == ("val", data.splits["val"])


def test_unusable_splits_are_errors(dataset):
    with pytest.raises(UserError, match="only: train"):
        split_to_score(dataset(train=[1]), "test")
    with pytest.raises(UserError, match="at least two"):
        training_and_validation(dataset(train=[1]), None, None)
    with pytest.raises(UserError, match="8 labelled images are in no split"):
        training_and_validation(dataset(train=range(4), other=range(4, 12)), None, None)
