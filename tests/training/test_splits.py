import pytest
from hypothesis import given
from hypothesis import strategies as st

from denet_d2.data import Dataset, load_dataset
from denet_d2.data.fingerprints import fingerprint
from denet_d2.data.splits import hold_out, split_to_score, training_and_validation
from denet_d2.errors import UserError


def records(*numbers):
    return [{"file_name": f"/data/{number}.jpg", "annotations": [{}]} for number in numbers]


def dataset(**splits):
    return Dataset(["a"], {name: records(*numbers) for name, numbers in splits.items()}, "voc")


@given(st.integers(2, 60), st.integers(0, 60), st.randoms())
def test_the_held_out_part_is_fixed_has_boxes_and_keeps_copies_together(photos, empty, random):
    images = records(*(f"{n}_jpg.rf.{copy}" for n in range(photos) for copy in "ab"))
    images += [record | {"annotations": []} for record in records(*range(empty))]
    kept, held = hold_out(images)
    assert len(kept) + len(held) == len(images) and len(held) <= max(0.1 * len(images) + 2, 2)
    assert any(r["annotations"] for r in kept) and any(r["annotations"] for r in held)
    photos_of = [{r["file_name"].partition(".rf.")[0] for r in part} for part in (kept, held)]
    assert not photos_of[0] & photos_of[1]
    random.shuffle(images)
    assert all(record in held for record in hold_out(images)[1])


def test_validation_never_has_a_training_image():
    data = dataset(train=range(10), val=range(8, 14), trainval=range(14))
    assert training_and_validation(data, None, "valid") == (
        records(*range(10)),
        records(10, 11, 12, 13),
    )
    assert training_and_validation(data, "trainval", None) == hold_out(records(*range(14)))


def test_scoring_prefers_test_then_val_then_the_held_out_part(shapes):
    data = load_dataset(shapes)
    for name in ("test", "val"):
        assert split_to_score(data, None) == (name, data.splits.pop(name))
    training, held_out = training_and_validation(data, None, None)
    assert split_to_score(data, None, frozenset(map(fingerprint, training)))[1] == held_out


def test_unusable_splits_are_errors():
    with pytest.raises(UserError, match="only: train"):
        split_to_score(dataset(train=[1]), "test")
    with pytest.raises(UserError, match="at least two"):
        training_and_validation(dataset(train=[1]), None, None)
    with pytest.raises(UserError, match="8 labelled images are in no split"):
        training_and_validation(dataset(train=range(4), other=range(4, 12)), None, None)
