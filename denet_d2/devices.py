"""What the machine offers."""

import os
from pathlib import Path

import psutil
import torch

from .errors import UserError


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"'{name}' is no device. Use cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"The device {name} was asked for, but PyTorch sees {torch.cuda.device_count()} GPUs. "
            "Leave the device unset, or use cpu."
        )
    return device


def total_memory() -> int:
    """Bytes of host memory, or a container's limit on them."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.is_file() else ""
    total = psutil.virtual_memory().total
    return min(int(text), total) if text.isdecimal() else total


def free_memory(device: torch.device) -> int:
    """Bytes."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return min(psutil.virtual_memory().available, total_memory())


def fast_dtype(device: torch.device) -> torch.dtype:
    """The narrowest type that the device computes in natively; emulating one is slower."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
