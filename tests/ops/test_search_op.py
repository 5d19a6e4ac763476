import math

import numpy as np
import pytest
import torch
from emulated_cuda import Search
from hypothesis import given, settings
from hypothesis import strategies as st
from search_reference import assert_matches_reference

from denet_d2.ops import search_corners

PLUS = {"max_boxes": 256, "max_corners": 64, "threshold": 0, "peaks_only": True}
AT_FULL_SIZE = pytest.mark.parametrize("search", ["cuda", "emulated-cuda"], indirect=True)


def check(search, log_probs, **options):
    results = search(log_probs, **options)
    assert_matches_reference(results, log_probs, **options)
    return results


def assert_same(results, expected):
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def random_maps(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)).log()


def maps_with_box(x0, y0, x1, y1, values=(-0.5, -0.25, -1.0, -2.0)):
    maps = torch.full((1, 4, 8, 10), -20.0)
    maps[0, range(4), [y0, y0, y1, y1], [x0, x1, x0, x1]] = torch.tensor(values)
    return maps


@pytest.fixture(scope="module")
def corner_maps(real_data):
    with np.load(real_data / "corner_maps.npz") as arrays:
        return {name: torch.from_numpy(array).float().log() for name, array in arrays.items()}


@st.composite
def searches(draw):
    batch_size = draw(st.integers(1, 2))
    height, width = (draw(st.sampled_from([9, 24, 14, 5, 2, 1])) for _ in range(2))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    maps = random.normal(draw(st.sampled_from([-2, -6, 0])), 2, (batch_size, 4, height, width))
    if step := draw(st.sampled_from([0, 0.1, 1, 4])):  # Ties, and both zeros.
        maps = np.round(maps / step) * step
    for special in draw(st.lists(st.sampled_from([math.nan, -math.inf, math.inf]), max_size=2)):
        maps[random.random(maps.shape) < 0.1] = special
    options = {
        "max_boxes": draw(st.sampled_from([40, 1, 7, 300])),
        "max_corners": draw(st.sampled_from([70, 20, 3, 1])),
        "threshold": draw(st.sampled_from([0, 0.01, 0.3, 1])),
        "peaks_only": draw(st.booleans()),
        "min_cells": draw(st.integers(1, 3)),
    }
    if draw(st.booleans()):
        sizes = random.normal(1.5, 1, (batch_size, 8, height, width))
        sizes[random.random(sizes.shape) < 0.01] = draw(st.sampled_from([0, math.nan, math.inf]))
        options["log_sizes"] = torch.from_numpy(sizes).float()
    return torch.from_numpy(maps).float(), options


@settings(max_examples=120)
@given(case=searches())
def test_matches_the_reference(search, case):
    maps, options = case
    check(search, maps, **options)


def test_finds_a_box_once_though_both_diagonals_give_it(search):
    cells, scores, counts = search(maps_with_box(2, 1, 7, 5), max_boxes=2)
    assert cells.tolist() == [[[2, 1, 7, 5], [0, 0, 0, 0]]]
    assert scores.tolist() == [[-3.75, -math.inf]]
    assert counts.tolist() == [1]


@pytest.mark.parametrize("values", [(-1.0, -9.0, -9.0, -1.0), (-9.0, -1.0, -1.0, -9.0)])
def test_one_diagonal_is_enough(search, values):
    cells, scores, _ = search(maps_with_box(2, 1, 7, 5, values), max_boxes=1)
    assert (cells.tolist(), scores.tolist()) == ([[[2, 1, 7, 5]]], [[-20.0]])


def test_size_penalty_is_half_of_each_error(search):
    sizes = torch.tensor([6.0, 5.0]).log().repeat(4)[None, :, None, None].repeat(1, 1, 8, 10)
    sizes[0, 2, 1, 7] += 1  # The top-right corner's width.
    sizes[0, 5, 5, 2] -= 2  # The bottom-left corner's height.
    _, scores, _ = search(maps_with_box(2, 1, 7, 5), max_boxes=1, log_sizes=sizes)
    assert scores.item() == pytest.approx(-3.75 - 1.5)


@pytest.mark.parametrize("threshold", [0.01, 0.1, 0.5])
def test_a_corner_must_be_strictly_above_the_threshold(search, threshold):
    on = np.float32(math.log(threshold))
    for value, count in [(on, 0), (np.nextafter(on, np.float32(0)), 1)]:
        maps = maps_with_box(2, 1, 7, 5, [value] * 4)
        assert search(maps, max_boxes=1, threshold=threshold)[2].item() == count


@pytest.mark.parametrize("value", [-20.0, -math.inf, math.nan])
def test_maps_without_corners_give_only_padding(search, value):
    assert check(search, torch.full((2, 4, 6, 5), value))[2].tolist() == [0, 0]


def test_empty_batch(search):
    check(search, torch.zeros(0, 4, 6, 5))


def test_max_corners_may_exceed_the_map(search):
    assert check(search, random_maps(1, 4, 5, 6), max_corners=10**12, threshold=0)[2] == 10 * 15


@pytest.mark.parametrize("peaks_only", [False, True])
@pytest.mark.parametrize("size", [(7, 9), (64, 64)])
def test_saturated_maps_break_ties_by_place(search, size, peaks_only):
    maps = torch.zeros(1, 4, *size)
    cells, _, _ = check(search, maps, max_corners=150, max_boxes=100, peaks_only=peaks_only)
    assert cells[0, :2].tolist() == [[0, 0, 1, 1], [0, 0, 2, 1]]


def test_saturated_maps_of_512_by_512(search):
    cells, scores, _ = search(torch.zeros(1, 4, 512, 512))
    expected = [[x0, 0, x1, 1] for x0 in range(2) for x1 in range(x0 + 1, 512)]
    assert cells[0].tolist() == expected[:576]
    assert (scores == 0).all()


def test_ties_in_the_far_corner_of_512_by_512(search):
    maps = random_maps(1, 4, 512, 512) - 5
    maps[:, :, -9:, -9:] = -1
    assert check(search, maps, max_corners=60, max_boxes=200)[2] == 200


@pytest.mark.parametrize("size", [(3, 700), (700, 3), (200, 300)])
def test_non_square_maps(search, size):
    assert check(search, random_maps(1, 4, *size), max_corners=80, max_boxes=99)[2] == 99


def test_scores_that_rise_throughout_the_scan(search):
    maps = torch.linspace(-4, 0, 40 * 40).view(40, 40).expand(1, 4, 40, 40)
    check(search, maps, max_corners=150, max_boxes=30)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_are_summed_in_float32(search, dtype):
    maps, sizes = random_maps(1, 4, 9, 8).to(dtype), -random_maps(1, 8, 9, 8).to(dtype)
    check(search, maps, max_boxes=50)
    check(search, maps, max_boxes=50, log_sizes=sizes)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda maps: maps.contiguous(memory_format=torch.channels_last),
        lambda maps: maps.transpose(2, 3),
        lambda maps: maps[:, :, 1::2, 2:],
    ],
    ids=["channels-last", "transposed", "sliced"],
)
def test_non_contiguous_maps(search, arrange):
    maps, sizes = arrange(random_maps(2, 12, 8, 7)).split([4, 8], dim=1)
    check(search, maps, max_boxes=50, log_sizes=sizes)


def test_autocast_and_gradients_do_not_reach_the_result(search):
    maps, sizes = random_maps(1, 12, 8, 7).requires_grad_().split([4, 8], dim=1)
    with torch.autocast("cpu"):
        _, scores, _ = check(search, maps, log_sizes=sizes, **PLUS)
    assert not scores.requires_grad


def test_a_batch_is_its_images_one_by_one(search):
    maps = random_maps(70, 4, 6, 6)
    options = {"max_boxes": 20, "threshold": 0.7}
    singly = zip(*(search_corners(image[None], **options) for image in maps), strict=True)
    assert_same(search(maps, **options), tuple(map(torch.cat, singly)))


@pytest.mark.parametrize(("name", "max_corners"), [("sparse", 1024), ("crowded", 128)])
def test_real_maps_match_the_reference(corner_maps, name, max_corners):
    check(search_corners, corner_maps[name], max_corners=max_corners)


@pytest.mark.parametrize("min_cells", [1, 2])
def test_real_maps_in_the_mode_of_denet_plus(search, corner_maps, min_cells):
    sizes = 2 - random_maps(2, 8, 64, 64)
    check(search, corner_maps["dense"][:2], log_sizes=sizes, min_cells=min_cells, **PLUS)


@pytest.mark.parametrize("search", ["cuda", "tensor", "emulated-cuda-small-blocks"], indirect=True)
@pytest.mark.parametrize("name", ["sparse", "crowded", "dense"])
def test_implementations_agree_on_real_maps(search, corner_maps, name):
    maps = corner_maps[name][:3]
    assert_same(search(maps), search_corners(maps))


@AT_FULL_SIZE
def test_full_size_blocks_on_real_maps(search, corner_maps):
    maps = torch.cat([corner_maps["sparse"][:1], corner_maps["dense"][:1]])
    assert_same(search(maps), search_corners(maps))


@AT_FULL_SIZE
def test_full_size_blocks_in_the_wide_mode(search):
    maps = random_maps(1, 4, 128, 128).bfloat16()
    assert_same(search(maps, max_boxes=2304), search_corners(maps, max_boxes=2304))


def test_cuda_scratch_grows_no_faster_than_max_corners(emulator):
    def scratch_bytes(max_corners):
        shape = {"batch_size": 8, "height": 512, "width": 512, "max_boxes": 576}
        return emulator("emulated-cuda").scratch_bytes(Search(**shape, max_corners=max_corners))

    assert 0 < scratch_bytes(64 * 1024) <= 64 * scratch_bytes(1024)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"log_probs": torch.zeros(4, 5, 5)}, ValueError, r"B×4×H×W, got \(4, 5, 5\)"),
        ({"log_probs": torch.zeros(1, 3, 5, 5)}, ValueError, "B×4×H×W"),
        ({"log_probs": torch.zeros(1, 4, 0, 5)}, ValueError, "cells, got 0×5"),
        ({"log_probs": torch.zeros(()).expand(1, 4, 5000, 5000)}, ValueError, "5000×5000"),
        ({"log_probs": torch.zeros(1, 4, 5, 5).long()}, TypeError, "floating point"),
        ({"log_probs": np.zeros((1, 4, 5, 5))}, TypeError, "must be a tensor"),
        ({"log_sizes": torch.zeros(1, 8, 5, 4)}, ValueError, r"log_sizes .* \(1, 8, 5, 5\)"),
        ({"log_sizes": torch.zeros(1, 8, 5, 5, device="meta")}, ValueError, "must be on cpu"),
        ({"max_boxes": 0}, ValueError, "max_boxes must be at least 1"),
        ({"max_boxes": 2**40}, ValueError, "max_boxes must be at most"),
        ({"max_boxes": 2.5}, TypeError, "max_boxes must be an integer"),
        ({"max_corners": -1}, ValueError, "max_corners must be at least 1"),
        ({"min_cells": 0}, ValueError, "min_cells must be at least 1"),
        ({"threshold": math.log(0.01)}, ValueError, "threshold must be from 0 to 1"),
        ({"threshold": math.nan}, ValueError, "threshold must be from 0 to 1"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        search_corners(**{"log_probs": torch.zeros(1, 4, 5, 5), **arguments})
