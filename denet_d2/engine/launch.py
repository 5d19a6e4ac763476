"""Running a function in one process for each GPU, started by us or by torchrun.

Detectron2 0.6's launcher needs CUDA, does not know torchrun and does not pass signals on.
"""

import logging
import os
import pickle
import signal
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm

from ..allocator import keep_freed_memory
from ..devices import check_device
from ..errors import UserError
from .hooks import STOP_SIGNALS

# After one process has failed, the others get this long to notice.
GRACE_SECONDS = 5
# The others wait while the first process checks a dataset or scores one.
TIMEOUT = timedelta(hours=2)


@dataclass(frozen=True)
class Cluster:
    """Detectron2's --num-gpus (on each machine), --num-machines, --machine-rank and --dist-url."""

    processes: int = 1
    machines: int = 1
    machine_rank: int = 0
    url: str = "auto"

    def __post_init__(self) -> None:
        if self.processes < 1 or not 0 <= self.machine_rank < self.machines:
            raise UserError(
                "--num-gpus must be at least 1, and --machine-rank from 0 to below --num-machines."
            )
        if self.machines > 1 and self.url == "auto":
            raise UserError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT.")


def launch(main: Callable[[], object], cluster: Cluster, device: str) -> Any:
    """Run `main` in every process of `cluster`, and return this machine's first result.

    With the device "cpu", the processes share the cores. Only the first one logs.
    """
    if by_torchrun := dist.is_torchelastic_launched():
        processes = int(os.environ["LOCAL_WORLD_SIZE"])
        machines = int(os.environ["WORLD_SIZE"]) // processes
        cluster = Cluster(processes, machines, int(os.environ["GROUP_RANK"]), "env://")
    if cluster.processes * cluster.machines == 1:
        return main()
    if check_device(device).index is not None:
        raise UserError(f"Several processes cannot share {device}. Set CUDA_VISIBLE_DEVICES.")
    if device == "cuda":
        check_device(f"cuda:{cluster.processes - 1}")
    if by_torchrun:
        return _run(int(os.environ["LOCAL_RANK"]), main, cluster, device)
    with tempfile.TemporaryDirectory() as folder:
        url = f"file://{folder}/store" if cluster.url == "auto" else cluster.url
        result = Path(folder, "result")
        _spawn(partial(_storing, main, result), replace(cluster, url=url), device)
        return pickle.loads(result.read_bytes())


def _storing(main: Callable[[], object], path: Path) -> None:
    result = main()
    if comm.get_local_rank() == 0:
        path.write_bytes(pickle.dumps(result))


def _run(local_rank: int, main: Callable[[], object], cluster: Cluster, device: str) -> Any:
    rank = cluster.machine_rank * cluster.processes + local_rank
    warnings.filterwarnings("ignore", "TypedStorage")  # from Detectron2 0.6's all_gather
    if rank:
        logging.disable(logging.WARNING)
    if device == "cuda":
        torch.cuda.set_device(local_rank)
    backend = "nccl" if device == "cuda" else "gloo"
    world = cluster.processes * cluster.machines
    try:
        dist.init_process_group(backend, cluster.url, TIMEOUT, world, rank)
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"The processes cannot meet at --dist-url {cluster.url}: {error}"
        ) from error
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(cluster.processes, timeout=TIMEOUT)
    # Beside NCCL, Detectron2 would gather objects in a Gloo group that waits only 30 minutes.
    side_group = dist.new_group(backend="gloo", timeout=TIMEOUT)
    comm._get_global_gloo_group = lambda: side_group
    result = main()
    comm.synchronize()
    dist.destroy_process_group()
    return result


def _child(
    local_rank: int,
    main: Callable[[], object],
    cluster: Cluster,
    device: str,
    errors: "SimpleQueue[str]",
) -> None:
    os.setpgrp()  # Ctrl-C must arrive once, through the parent: a second one does not save
    keep_freed_memory()
    torch.set_num_threads(max(torch.get_num_threads() // cluster.processes, 1))
    try:
        _run(local_rank, main, cluster, device)
    except (UserError, OSError) as error:
        errors.put(str(error))
        raise SystemExit(2) from None


def _spawn(main: Callable[[], object], cluster: Cluster, device: str) -> None:
    errors: SimpleQueue[str] = mp.get_context("spawn").SimpleQueue()
    children = mp.spawn(_child, (main, cluster, device, errors), cluster.processes, join=False)
    received, messages = [], []

    def forward(number: int, frame: object) -> None:
        received.append(number)
        for child in children.processes:
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    previous = {number: signal.signal(number, forward) for number in STOP_SIGNALS}
    try:
        # A long message fills the pipe, so it is read while the children run.
        while not children.join(timeout=1, grace_period=GRACE_SECONDS):
            messages += _drain(errors)
    except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
        if messages := messages + _drain(errors):
            raise UserError(messages[0]) from None
        if not received and isinstance(error, mp.ProcessExitedException):
            raise UserError(f"Training stopped, because {error}. Is memory short?") from None
        if not received:
            raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        raise SystemExit(128 + received[0])


def _drain(queue: "SimpleQueue[str]") -> list[str]:
    return [queue.get() for _ in iter(queue.empty, True)]
