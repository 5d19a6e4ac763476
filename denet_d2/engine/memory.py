"""How many images a micro-batch can hold."""

import copy
from typing import Any

import torch
from detectron2.utils.events import EventStorage
from torch import Tensor

from ..data.labels import Record
from ..devices import free_memory

# The paper's GPUs took 32. A CPU gains nothing above 8.
MAX_ON_CPU, MAX_ON_GPU = 8, 32
# The backward pass, workspaces and fragmentation need room too.
USABLE_SHARE = 0.6


def images_that_fit(model: Any, samples: list[Record], autocast: torch.autocast) -> int:
    """Measure what the forward pass of `samples` keeps for the backward pass, and scale it up."""
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    free = free_memory(model.device)
    probe = copy.deepcopy(model)  # a forward pass moves batch norm's statistics
    with EventStorage(), autocast, torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        probe(samples)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    per_image = sum(tensor.untyped_storage().nbytes() for tensor in kept.values()) / len(samples)
    # Gradients and two moments of the optimiser.
    fitting = int((USABLE_SHARE * free - 3 * weights) / per_image)
    return max(1, min(fitting, MAX_ON_CPU if model.device.type == "cpu" else MAX_ON_GPU))
