// The CUDA launchers behind a C interface, for emulated_cuda.py.
#include "nms.cu"
#include "search.cu"

#pragma GCC visibility push(default)
extern "C" {

size_t search_scratch_bytes(const denet::Search* search) {
  return denet::cuda::search_scratch_bytes(*search);
}

int launch_search(const denet::Search* search, void* scratch) {
  return denet::cuda::launch_search(*search, scratch, nullptr);
}

int launch_nms(const denet::Nms* nms) { return denet::cuda::launch_nms(*nms, nullptr); }
}
#pragma GCC visibility pop
