"""Model files beside Faster R-CNN R50-FPN as Detectron2 installs it, on the CPU.

python benchmarks/untouched_peer.py MODEL...

`denet bench` gives this peer channels-last weights and our setting of malloc. Here nothing has the
second, as in a user's own script, and the peer has neither.
"""

import sys

import numpy as np
import torch

from denet_d2.benchmark import subjects
from denet_d2.benchmark.measures import times_ms
from denet_d2.workflows.benchmarking import benchmark

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    peer = subjects.peer(subjects.PEERS[0], subjects.USUAL_SIZE, "cpu", channels_last=False)
    reference = np.median(times_ms(peer.call_for(1), peer.device, 6))
    print(f"{peer.name}: {reference:.0f} ms")
    for row in benchmark(sys.argv[1:], [1], "cpu", peers=False):
        ratio = reference / row["median_ms"]
        print(f"{row['model']}, {row['precision']}: {row['median_ms']:.1f} ms, {ratio:.1f}×")
