"""Data loaders. A training sample depends only on the seed and its position in the run."""

import gc
import itertools
import math
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset, default_collate

from ..config import Family, choose
from ..devices import usable_cores
from ..errors import UserError, attempt, unwrap
from ..pipeline import map_ahead
from .catalog import training_records
from .crowding import crowded
from .labels import Labels, Record, Sample, training_input
from .mappers import InferenceMapper, TrainingMapper
from .mosaic import mosaic

GROUP_PIXELS = 400e6
SHARED_MEMORY = Path("/dev/shm")
# B×H×W×3 images, and each one's labels.
PackedBatch = tuple[torch.Tensor, tuple[Labels, ...]]


def repeat_factors(cfg: CfgNode, records: Sequence[Record]) -> np.ndarray | None:
    """How often DATALOADER.SAMPLER_TRAIN shows each image in an epoch, unless that is once."""
    samplers = {"TrainingSampler": False, "RepeatFactorTrainingSampler": True}
    if not choose(samplers, cfg.DATALOADER.SAMPLER_TRAIN, "DATALOADER.SAMPLER_TRAIN"):
        return None
    return RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(
        records, cfg.DATALOADER.REPEAT_THRESHOLD
    ).numpy()


class TrainingSamples(Dataset[Sample]):
    """The endless sequence of augmented samples of a run, reshuffled for every epoch.

    `mosaics` is the share of samples that join four images, and `crowds` of those that get copies
    of their objects. `repeats` are `repeat_factors`.
    """

    def __init__(
        self,
        records: Sequence[Record],
        mapper: TrainingMapper,
        seed: int,
        mosaics: float = 0,
        repeats: np.ndarray | None = None,
        crowds: float = 0,
    ) -> None:
        for key, share in {"INPUT.AUGMENT.MOSAIC": mosaics, "INPUT.AUGMENT.CROWDS": crowds}.items():
            if not 0 <= share <= 1:
                raise UserError(f"{key} must be from 0 to 1.")
            if share and (mapper.masks or mapper.mirrored_keypoints or mapper.proposals):
                raise UserError(f"{key} must be 0 with masks, keypoints or proposals.")
        # Serialised into one array, which the workers share.
        self.records = DatasetFromList(records, copy=False)
        self.mapper = mapper
        self.seed = seed
        self.mosaics, self.crowds = mosaics, crowds
        self._shares = np.ones(len(records)) if repeats is None else repeats.astype(float)
        self._pixels = None
        if mapper.scale:  # an epoch takes as many crops of an image as would cover it
            areas = np.array([r["width"] * r["height"] for r in records])
            self._pixels = areas * min(mapper.scale, 1) ** 2  # as they are cached
            self._shares *= np.maximum(areas * (mapper.scale / mapper.size) ** 2, 1)
        self.per_epoch = round(self._shares.sum())
        self._order = lru_cache(maxsize=2)(self._shuffled)

    def _shuffled(self, seed: int, epoch: int) -> np.ndarray:
        """The record of each sample of an epoch."""
        rng, ends = np.random.default_rng([seed, 0, epoch]), np.cumsum(self._shares)
        # Evenly spaced points on the images' shares: each gets its share, rounded at random.
        points = (rng.permutation(self.per_epoch) + rng.random()) * (ends[-1] / self.per_epoch)
        order = np.searchsorted(ends[:-1], points, "right")
        if self._pixels is None:
            return order
        # Crops are mixed within groups of images that stay decoded while their turn lasts.
        turns, groups = rng.permutation(len(ends)), np.empty(len(ends))
        groups[turns] = np.cumsum(self._pixels[turns]) // GROUP_PIXELS
        return order[np.argsort(groups[order], kind="stable")]

    def __getitems__(self, positions: list[int]) -> list[Sample] | UserError:
        """Without workers the model is waiting, so its cores share the batch."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            # Raised in a worker, an error would come back wrapped in a traceback.
            return attempt(list, pool.map(self.__getitem__, positions))

    def __getitem__(self, position: int) -> Sample:
        epoch, place = divmod(position, self.per_epoch)
        record = self.records[self._order(self.seed, epoch)[place]]
        rng = np.random.default_rng([self.seed, 1, position])
        sample = self.mapper.draw(record, rng)
        # An empty sample stays one, since a model must see whole inputs without objects.
        if rng.random() < self.mosaics and len(sample[1].boxes):
            others = [self.records[index] for index in rng.integers(len(self.records), size=3)]
            samples = [sample, *(self.mapper.draw(other, rng) for other in others)]
            sample = mosaic(samples, self.mapper.min_visible, rng)
        if rng.random() < self.crowds:
            sample = crowded(sample, self.mapper.min_visible, rng)
        return sample


def _worker_options(cfg: CfgNode, batch_bytes: int) -> dict[str, Any]:
    """No more workers than there are idle cores, or than shared memory has room for."""
    busy = torch.get_num_threads() if cfg.MODEL.DEVICE == "cpu" else 1
    workers = min(cfg.DATALOADER.NUM_WORKERS, usable_cores() // comm.get_local_size() - busy)
    if SHARED_MEMORY.is_dir():
        room = shutil.disk_usage(SHARED_MEMORY).free // comm.get_local_size() // batch_bytes
        # A worker holds two batches, and so does the trainer.
        workers = min(workers, room // 2 - 1)
    if workers < 1:
        return {}
    # Unless they are forks, each gets a copy of the dataset.
    return {
        "num_workers": workers,
        "worker_init_fn": _start_worker,
        "multiprocessing_context": "fork",
    }


def _start_worker(worker: int) -> None:
    # Ctrl-C, or a job scheduler's SIGTERM, must stop only the trainer, which saves first.
    os.setpgrp()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=_exit_when_the_parent_asks, daemon=True).start()
    # The garbage collector would write to, and so copy, every object of the parent's dataset.
    gc.freeze()


def _exit_when_the_parent_asks() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)


def _pack(samples: list[Sample] | UserError) -> PackedBatch | UserError:
    """One tensor for the batch: each one that leaves a worker takes a file descriptor."""
    if isinstance(samples, UserError):
        return samples
    images, labels = zip(*samples, strict=True)
    return default_collate([image.permute(1, 2, 0) for image in images]), labels


def _unpack(device: torch.device, batch: PackedBatch | UserError) -> list[Record]:
    images, labels = unwrap(batch)
    images = images.to(device, non_blocking=True)
    return list(map(training_input, images.permute(0, 3, 1, 2), labels))


@dataclass
class TrainingBatches:
    """This process's share of every batch from `step` on, with the images on the device."""

    cfg: CfgNode
    samples: TrainingSamples
    step: int = 0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        records, mapper = training_records(cfg), TrainingMapper.from_config(cfg)
        augment, repeats, seed = cfg.INPUT.AUGMENT, repeat_factors(cfg, records), max(cfg.SEED, 0)
        samples = TrainingSamples(records, mapper, seed, augment.MOSAIC, repeats, augment.CROWDS)
        return cls(cfg, samples)

    @property
    def epoch_images(self) -> int:
        return self.samples.per_epoch

    def __iter__(self) -> Iterator[list[Record]]:
        size, rank, world = self.cfg.SOLVER.IMS_PER_BATCH, comm.get_rank(), comm.get_world_size()
        starts = itertools.count(self.step * size, size)
        positions = (list(range(start + rank, start + size, world)) for start in starts)
        options = _worker_options(self.cfg, size // world * 3 * self.samples.mapper.size**2)
        device = torch.device(self.cfg.MODEL.DEVICE)
        # Pinning in the loader's thread spares the trainer's a copy.
        options |= {"collate_fn": _pack, "pin_memory": device.type == "cuda"}
        loader = DataLoader(self.samples, batch_sampler=positions, **options)
        return map(partial(_unpack, device), loader)


class InferenceBatches:
    """The model's inputs for dataset dicts, in order and in batches, read ahead by threads."""

    def __init__(self, cfg: CfgNode, records: Sequence[Record]) -> None:
        self.records, self.size = records, inference_batch_size(cfg)
        self.mapper = InferenceMapper.from_config(cfg)

    def __len__(self) -> int:
        return math.ceil(len(self.records) / self.size)

    def __iter__(self) -> Iterator[list[Record]]:
        inputs = map(unwrap, map_ahead(self.mapper, self.records, 2 * self.size))
        return iter(lambda: list(itertools.islice(inputs, self.size)), [])


def inference_batch_size(cfg: CfgNode) -> int:
    """Of whole images. One that is cut into tiles makes batches by itself."""
    return max(cfg.TEST.IMS_PER_BATCH, 1) if Family(cfg).batched and not cfg.INPUT.SCALE else 1
