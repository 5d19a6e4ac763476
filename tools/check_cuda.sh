#!/usr/bin/env bash
# Compiles the CUDA kernels and their torch bindings with warnings as errors. It needs neither a GPU
# nor a CUDA build of torch. Run it from the repository root.
set -euo pipefail

nvcc=${NVCC:-nvcc}
python=${PYTHON:-.conda/bin/python}
if ! command -v "$nvcc" > /dev/null; then
    echo "Cannot find $nvcc. Install the CUDA toolkit, or set NVCC." >&2
    exit 1
fi

objects=$(mktemp -d)
trap 'rm -rf "$objects"' EXIT
flags=(-std=c++17 -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror -c -o "$objects/out.o")

for source in denet_d2/csrc/cuda/*.cu; do
    echo "Compiling $source"
    "$nvcc" "${flags[@]}" -O3 --fmad=false -Xptxas --warn-on-spills \
        -gencode arch=compute_75,code=sm_75 -gencode arch=compute_90,code=sm_90 "$source"
done

# A CPU build of torch lacks one generated header, which the macro tells c10 to do without.
includes=$("$python" -c 'from torch.utils import cpp_extension as e; print(*e.include_paths(), sep="\n")')
while read -r folder; do flags+=(-isystem "$folder"); done <<< "$includes"
echo "Compiling denet_d2/csrc/cuda/bindings.cpp"
"$nvcc" "${flags[@]}" -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE denet_d2/csrc/cuda/bindings.cpp
