"""Data loaders. A training sample depends only on the seed and its position in the run."""

import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList, MapDataset
from detectron2.data.samplers import InferenceSampler
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset, default_collate

from ..devices import usable_cores
from ..errors import UserError
from .mappers import InferenceMapper, Record, TrainingMapper, training_input

SHARED_MEMORY = Path("/dev/shm")
# B×H×W×3 images, and each one's boxes and classes.
PackedBatch = tuple[torch.Tensor, list[tuple[np.ndarray, np.ndarray]]]


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(length)


class TrainingSamples(Dataset[Record | UserError]):
    """The endless sequence of augmented samples of a run, reshuffled for every epoch."""

    def __init__(self, records: Sequence[Record], mapper: TrainingMapper, seed: int) -> None:
        # Serialised into one array, which the workers share.
        self.records = DatasetFromList(records, copy=False)
        self.mapper = mapper
        self.seed = seed

    def __getitems__(self, positions: list[int]) -> list[Record | UserError]:
        """Without workers the model is waiting, so its cores share the batch."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(self.__getitem__, positions))

    def __getitem__(self, position: int) -> Record | UserError:
        epoch, place = divmod(position, len(self.records))
        try:
            record = self.records[_order(self.seed, epoch, len(self.records))[place]]
            return self.mapper(record, np.random.default_rng([self.seed, 1, position]))
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback


def _worker_options(cfg: CfgNode, batch_bytes: int) -> dict[str, Any]:
    """No more workers than there are idle cores, or than shared memory has room for."""
    busy = torch.get_num_threads() if cfg.MODEL.DEVICE == "cpu" else 1
    workers = min(cfg.DATALOADER.NUM_WORKERS, usable_cores() // comm.get_local_size() - busy)
    if SHARED_MEMORY.is_dir():
        room = shutil.disk_usage(SHARED_MEMORY).free // comm.get_local_size() // batch_bytes
        # A worker holds two batches, and so does the trainer.
        workers = min(workers, room // 2 - 1)
    return {"num_workers": max(workers, 0), "worker_init_fn": _leave_process_group}


def _leave_process_group(worker: int) -> None:
    """Ctrl-C must reach only the trainer, which saves before it stops the workers."""
    os.setpgrp()


def _pack(samples: list[Record | UserError]) -> PackedBatch | UserError:
    """One tensor for the batch: each one that leaves a worker takes a file descriptor."""
    images, objects = [], []
    for sample in samples:
        if isinstance(sample, UserError):
            return sample
        images.append(sample["image"].permute(1, 2, 0))
        instances = sample["instances"]
        objects.append((instances.gt_boxes.tensor.numpy(), instances.gt_classes.numpy()))
    return default_collate(images), objects


def _unpack(batch: PackedBatch | UserError) -> list[Record]:
    if isinstance(batch, UserError):
        raise batch
    return [
        training_input(image.permute(2, 0, 1), boxes, classes)
        for image, (boxes, classes) in zip(*batch, strict=True)
    ]


def training_batches(cfg: CfgNode, samples: TrainingSamples, step: int) -> Iterator[list[Record]]:
    """This process's share of every batch from `step` on."""
    size, rank, world = cfg.SOLVER.IMS_PER_BATCH, comm.get_rank(), comm.get_world_size()
    positions = (
        list(range(start + rank, start + size, world))
        for start in itertools.count(step * size, size)
    )
    workers = _worker_options(cfg, size // world * 3 * samples.mapper.size**2)
    return map(_unpack, DataLoader(samples, batch_sampler=positions, collate_fn=_pack, **workers))


def build_test_loader(cfg: CfgNode, records: Sequence[Record]) -> DataLoader[Record]:
    """Batches of this process's share of the records, in order."""
    return DataLoader(
        MapDataset(DatasetFromList(records, copy=False), InferenceMapper.from_config(cfg)),
        batch_size=inference_batch_size(cfg),
        sampler=InferenceSampler(len(records)),
        collate_fn=list,
        **_worker_options(cfg, inference_batch_size(cfg) * 3 * cfg.INPUT.MAX_SIZE_TEST**2),
    )


def inference_batch_size(cfg: CfgNode) -> int:
    """Stock models pad to the largest image of a batch, which changes the others' results."""
    return cfg.TEST.IMS_PER_BATCH if cfg.MODEL.META_ARCHITECTURE == "DeNet" else 1
