#!/usr/bin/env bash
# On a machine with a GPU, PyTorch, Detectron2, nvcc, pytest, hypothesis and the package's
# dependencies: builds the ops, runs every CUDA test and prints every GPU benchmark.
# It needs no network and no data.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

FORCE_CUDA=1 "$python" setup.py --quiet build_ext --inplace || exit

# One failure must not hide the other results.
status=0
run() {
  echo "== $*"
  "$python" "$@" || status=1
}
run -m pytest -q tests/ops tests/model tests/training -k "cuda and not emulat"
maps=${DETECTRON2_DATASETS:-datasets}/corner_maps.npz
if [ -f "$maps" ]; then run benchmarks/search_op.py "$maps"; else run benchmarks/search_op.py; fi
run -m denet_d2 bench denet34_plus denet34_skip denet101_skip --seconds 0.5
run benchmarks/throughput.py --cases ordinary
exit $status
