// The kernels cooperate only through __syncthreads() and atomics, and work with any block that is
// a multiple of 32 threads. That is what lets the tests run this same source on a CPU.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#ifndef DENET_BLOCK_THREADS
#define DENET_BLOCK_THREADS 1024
#endif

namespace denet::cuda {

constexpr int kThreads = DENET_BLOCK_THREADS;
constexpr int kLanes = 32;
constexpr int kWarps = kThreads / kLanes;

template <typename Argument>
cudaError_t launch(void (*kernel)(Argument), int64_t blocks, cudaStream_t stream,
                   Argument argument) {
  if (blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  if (blocks == 0) return cudaSuccess;
  void* arguments[] = {&argument};
  return cudaLaunchKernel(kernel, dim3(unsigned(blocks)), dim3(kThreads), arguments, 0, stream);
}

__host__ __device__ constexpr int divide_up(int value, int step) {
  return (value + step - 1) / step;
}

}  // namespace denet::cuda
