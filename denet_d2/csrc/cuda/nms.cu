// Non-maximum suppression on a GPU: a block for each image, and one step for each kept box.
#include "kernels.h"
#include "launch.cuh"

namespace denet::cuda {
namespace {

constexpr int kWordBits = 32;

// The first set bit at or after `index`, or `end` if there is none.
__device__ int next_open(const uint32_t* is_open, int index, int end) {
  for (; index < end; index += kWordBits - index % kWordBits) {
    const uint32_t ahead = is_open[index / kWordBits] >> (index % kWordBits);
    if (ahead) return index + __ffs(ahead) - 1;
  }
  return end;
}

__global__ void __launch_bounds__(kThreads) suppress(const Nms batch) {
  __shared__ uint32_t is_open[kMaxNmsBoxes / kWordBits];
  const Nms nms = batch.image(blockIdx.x);
  const auto bit = [](int index) { return 1u << (index % kWordBits); };

  for (int word = threadIdx.x; word * kWordBits < nms.box_count; word += kThreads) {
    is_open[word] = 0;
  }
  __syncthreads();
  for (int index = threadIdx.x; index < nms.box_count; index += kThreads) {
    if (!nms.is_padding(index)) atomicOr(&is_open[index / kWordBits], bit(index));
  }

  int count = 0;
  for (int kept = -1; count < nms.max_kept; ++count) {
    __syncthreads();
    // Faster threads may already be closing boxes, but only after `kept`, so all agree on it.
    kept = next_open(is_open, kept + 1, nms.box_count);
    if (kept == nms.box_count) break;
    if (threadIdx.x == 0) nms.indices[count] = kept;
    for (int other = kept + 1 + threadIdx.x; other < nms.box_count; other += kThreads) {
      if (nms.suppresses(kept, other)) atomicAnd(&is_open[other / kWordBits], ~bit(other));
    }
  }
  for (int slot = count + threadIdx.x; slot < nms.max_kept; slot += kThreads) nms.indices[slot] = 0;
  if (threadIdx.x == 0) *nms.counts = count;
}

}  // namespace

cudaError_t launch_nms(const Nms& nms, cudaStream_t stream) {
  return launch(suppress, nms.batch_size, stream, nms);
}

}  // namespace denet::cuda
