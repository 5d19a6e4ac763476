"""Data loaders. A training sample depends only on the seed and its position in the run."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList, MapDataset
from detectron2.data.samplers import InferenceSampler
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..devices import usable_cores
from ..errors import UserError
from .mappers import InferenceMapper, Record, TrainingMapper


class TrainingSamples(Dataset[Record | UserError]):
    """The endless sequence of augmented samples of a run, reshuffled for every epoch."""

    def __init__(self, records: Sequence[Record], mapper: TrainingMapper, seed: int) -> None:
        # Serialised into one array, which the workers share.
        self.records = DatasetFromList(records, copy=False)
        self.mapper = mapper
        self.seed = seed
        self._epoch, self._order = -1, np.empty(0, dtype=np.int64)

    def __getitem__(self, position: int) -> Record | UserError:
        epoch, place = divmod(position, len(self.records))
        if epoch != self._epoch:
            shuffler = np.random.default_rng([self.seed, 0, epoch])
            self._epoch, self._order = epoch, shuffler.permutation(len(self.records))
        try:
            record = self.records[self._order[place]]
            return self.mapper(record, np.random.default_rng([self.seed, 1, position]))
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback


def _workers(cfg: CfgNode) -> int:
    """No more workers than idle cores: they would stall the model's own threads."""
    busy = torch.get_num_threads() if cfg.MODEL.DEVICE == "cpu" else 1
    return max(0, min(cfg.DATALOADER.NUM_WORKERS, usable_cores() // comm.get_local_size() - busy))


def training_batches(cfg: CfgNode, samples: TrainingSamples, step: int) -> Iterator[list[Record]]:
    """This process's share of every batch from `step` on."""
    size, rank, world = cfg.SOLVER.IMS_PER_BATCH, comm.get_rank(), comm.get_world_size()
    positions = (
        list(range(start + rank, start + size, world))
        for start in itertools.count(step * size, size)
    )
    for batch in DataLoader(
        samples, batch_sampler=positions, num_workers=_workers(cfg), collate_fn=list
    ):
        for sample in batch:
            if isinstance(sample, UserError):
                raise sample
        yield batch


def build_test_loader(cfg: CfgNode, records: Sequence[Record]) -> DataLoader[Record]:
    """Batches of this process's share of the records, in order."""
    return DataLoader(
        MapDataset(DatasetFromList(records, copy=False), InferenceMapper.from_config(cfg)),
        batch_size=inference_batch_size(cfg),
        sampler=InferenceSampler(len(records)),
        num_workers=_workers(cfg),
        collate_fn=list,
    )


def inference_batch_size(cfg: CfgNode) -> int:
    """Stock models pad to the largest image of a batch, which changes the others' results."""
    return cfg.TEST.IMS_PER_BATCH if cfg.MODEL.META_ARCHITECTURE == "DeNet" else 1
