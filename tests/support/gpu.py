import pytest
import torch

from denet_d2.ops.extension import EXTENSION


def require_cuda():
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if "cuda" not in EXTENSION.devices:
        pytest.skip("the native ops are built without CUDA")
