// Each function queues its kernels on `stream` and returns without waiting.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "../nms.h"
#include "../search.h"

namespace denet::cuda {

size_t search_scratch_bytes(const Search& search);

// `scratch` is aligned to 16 bytes, and may hold anything.
cudaError_t launch_search(const Search& search, void* scratch, cudaStream_t stream);

cudaError_t launch_nms(const Nms& nms, cudaStream_t stream);

}  // namespace denet::cuda
