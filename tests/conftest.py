import os
from pathlib import Path

import pytest
import torch
from forks import run_forked, start_server
from gpu import require_cuda
from hypothesis import settings
from mini_sets import write_mini_sets

from denet_d2.data.shapes import write_shapes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder with coco/, VOC2007/, bccd/, aquarium/ and corner_maps.npz."""
    if "DETECTRON2_DATASETS" not in os.environ:
        pytest.skip("DETECTRON2_DATASETS is not set")
    return Path(os.environ["DETECTRON2_DATASETS"]).resolve()


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small generated dataset in YOLO's layout."""
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, {"train": 24, "val": 6, "test": 5})
    return folder


@pytest.fixture(scope="session")
def mini_sets(shapes, tmp_path_factory):
    """A folder for DETECTRON2_DATASETS."""
    root = tmp_path_factory.mktemp("datasets")
    write_mini_sets(root, shapes)
    return root


@pytest.fixture(scope="session")
def fork(mini_sets):
    start_server(mini_sets)
    return run_forked


@pytest.fixture
def cuda():
    require_cuda()
    return torch.device("cuda")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else torch.device("cpu")
