import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder with coco/, VOC2007/, bccd/, aquarium/ and corner_maps.npz."""
    if "DETECTRON2_DATASETS" not in os.environ:
        pytest.skip("DETECTRON2_DATASETS is not set")
    return Path(os.environ["DETECTRON2_DATASETS"]).resolve()
