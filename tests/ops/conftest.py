"""Gives the public ops over each of their implementations, taking and returning CPU tensors."""

import functools
import sys
from unittest import mock

import pytest
import torch
from emulated_cuda import EmulatedCuda
from gpu import require_cuda

from denet_d2 import ops
from denet_d2.ops.tensor_nms import suppress_stepwise
from denet_d2.ops.tensor_search import search_all_pairs

# Small blocks make small maps take many rounds, tiles and trims, and are quicker to emulate.
BLOCK_THREADS = {"emulated-cuda": None, "emulated-cuda-small-blocks": 64}
IMPLEMENTATIONS = ["cpu", "cuda", "tensor", "emulated-cuda-small-blocks"]


def on_cuda(op):
    def move(value):
        return value.cuda() if isinstance(value, torch.Tensor) else value

    def call(*args, **kwargs):
        results = op(*map(move, args), **{name: move(value) for name, value in kwargs.items()})
        return tuple(result.cpu() for result in results)

    return call


def rerouted(op, fallback, replacement):
    """`op`, with its own checks and conversions, running `replacement` in place of the kernel."""
    changes = {"has_kernel": lambda device_type: False, fallback.__name__: replacement}
    return mock.patch.multiple(op.__module__, **changes)(op)


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    @functools.cache
    def build(name):
        if sys.platform != "linux":
            pytest.skip("the CUDA emulator needs Linux's ucontext")
        return EmulatedCuda(tmp_path_factory.mktemp("emulator"), BLOCK_THREADS[name])

    return build


def implementation(name, op, fallback, emulated):
    if name == "cpu":
        return op
    if name == "cuda":
        require_cuda()
        return on_cuda(op)
    return rerouted(op, fallback, fallback if name == "tensor" else emulated())


@pytest.fixture(scope="session", params=IMPLEMENTATIONS)
def search(request, emulator):
    name = request.param
    return implementation(name, ops.search_corners, search_all_pairs, lambda: emulator(name).search)


@pytest.fixture(scope="session", params=IMPLEMENTATIONS)
def nms(request, emulator):
    name = request.param
    return implementation(name, ops.batched_nms, suppress_stepwise, lambda: emulator(name).nms)
