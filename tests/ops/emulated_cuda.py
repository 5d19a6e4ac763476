"""Runs the source of the CUDA kernels on the CPU, through emulator/cuda_runtime.h."""

import ctypes
import os
import subprocess
from ctypes import byref, c_bool, c_double, c_float, c_int, c_void_p
from pathlib import Path

import torch

EMULATOR = Path(__file__).parent / "emulator"
KERNELS = Path(__file__).parents[2] / "denet_d2/csrc/cuda"
GARBAGE = 0x5B
GUARD_BYTES = 256


def fields(kind, names):
    return [(name, kind) for name in names.split()]


class Search(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "log_probs log_sizes cells scores counts"),
        *fields(c_int, "batch_size height width max_boxes max_corners min_cells"),
        ("log_threshold", c_float),
        ("peaks_only", c_bool),
    )


class Nms(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "boxes scores classes indices counts"),
        *fields(c_int, "batch_size box_count max_kept"),
        ("iou_threshold", c_double),
    )


class DeviceMemory:
    """Hands out tensors full of garbage, and notices writes just outside them."""

    def __init__(self):
        self.blocks = []

    def empty(self, shape, dtype):
        size = torch.Size(shape).numel() * dtype.itemsize
        self.blocks.append(torch.full((size + 2 * GUARD_BYTES,), GARBAGE, dtype=torch.uint8))
        return self.blocks[-1][GUARD_BYTES:-GUARD_BYTES].view(dtype).view(shape)

    def assert_intact(self):
        for block in self.blocks:
            assert (block[:GUARD_BYTES] == GARBAGE).all()
            assert (block[-GUARD_BYTES:] == GARBAGE).all()


def pointers(*tensors):
    return [None if tensor is None else tensor.data_ptr() for tensor in tensors]


class EmulatedCuda:
    """The kernels with blocks of `threads` threads, or of their real size if that is None."""

    def __init__(self, folder, threads=None):
        path = folder / f"kernels_{threads}.so"
        command = [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-ffp-contract=off"]
        # GCC would otherwise share the emulator's inline variables between two libraries.
        command += ["-shared", "-fPIC", "-fvisibility=hidden", f"-I{EMULATOR}", f"-I{KERNELS}"]
        command += [f"-DDENET_BLOCK_THREADS={threads}"] if threads else []
        subprocess.run([*command, EMULATOR / "entry_points.cpp", "-o", path], check=True)
        self.library = ctypes.CDLL(path)
        self.library.search_scratch_bytes.restype = ctypes.c_size_t

    def scratch_bytes(self, search):
        return self.library.search_scratch_bytes(byref(search))

    def search(self, maps, max_boxes, max_corners, log_threshold, peaks_only, sizes, min_cells):
        maps, sizes = maps.contiguous(), None if sizes is None else sizes.contiguous()
        batch_size, _, height, width = maps.shape
        memory = DeviceMemory()
        results = (
            memory.empty((batch_size, max_boxes, 4), torch.int64),
            memory.empty((batch_size, max_boxes), torch.float32),
            memory.empty((batch_size,), torch.int64),
        )
        search = Search(
            *pointers(maps, sizes, *results),
            *(batch_size, height, width, max_boxes, min(max_corners, height * width), min_cells),
            *(log_threshold, peaks_only),
        )
        scratch = memory.empty((self.scratch_bytes(search),), torch.uint8)
        assert self.library.launch_search(byref(search), c_void_p(scratch.data_ptr())) == 0
        memory.assert_intact()
        return results

    def nms(self, boxes, scores, classes, iou_threshold, max_kept):
        inputs = [tensor.contiguous() for tensor in (boxes, scores, classes)]
        memory = DeviceMemory()
        results = (
            memory.empty((len(boxes), max_kept), torch.int64),
            memory.empty((len(boxes),), torch.int64),
        )
        nms = Nms(*pointers(*inputs, *results), *scores.shape, max_kept, iou_threshold)
        assert self.library.launch_nms(byref(nms)) == 0
        memory.assert_intact()
        return results
