// Stands in for CUDA's header, so that the kernels' own source compiles and runs on a CPU.
//
// Each thread of a block is a fibre that runs until its next barrier. Blocks, and threads between
// barriers, run in a shuffled order, so a missing barrier gives wrong results. Threads that do not
// all reach the same barrier fail the launch.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#define __host__
#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __syncthreads() emulator::wait_at(__LINE__)

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorDivergentBarrier };
using cudaStream_t = void*;

struct dim3 {
  explicit dim3(unsigned x = 0) : x(x) {}
  unsigned x;
};

inline dim3 blockIdx, threadIdx;

namespace emulator {

constexpr int kFinished = -1;
constexpr size_t kStackBytes = 32 << 10;

struct Thread {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  int line = 0;  // of the barrier that it waits at
};

inline ucontext_t scheduler;
inline std::vector<Thread> threads;
inline std::function<void()> kernel_call;
inline std::minstd_rand generator;

inline void wait_at(int line) {
  threads[threadIdx.x].line = line;
  swapcontext(&threads[threadIdx.x].context, &scheduler);
}

// Loops, so that one fibre serves every block.
inline void thread_main() {
  for (;;) {
    kernel_call();
    wait_at(kFinished);
  }
}

inline void start_threads(unsigned count) {
  threads = std::vector<Thread>(count);
  for (Thread& thread : threads) {
    getcontext(&thread.context);
    thread.context.uc_stack.ss_sp = thread.stack.get();
    thread.context.uc_stack.ss_size = kStackBytes;
    makecontext(&thread.context, thread_main, 0);
  }
}

inline std::vector<unsigned> shuffled(size_t count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  return order;
}

inline bool run_block() {
  for (;;) {
    for (const unsigned index : shuffled(threads.size())) {
      threadIdx.x = index;
      swapcontext(&scheduler, &threads[index].context);
    }
    for (const Thread& thread : threads) {
      if (thread.line != threads[0].line) return false;
    }
    if (threads[0].line == kFinished) return true;
  }
}

}  // namespace emulator

template <typename Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 grid, dim3 block, void** arguments,
                             size_t, cudaStream_t) {
  if (grid.x == 0 || block.x == 0 || block.x > 1024) return cudaErrorInvalidConfiguration;
  emulator::kernel_call = [=] { kernel(*static_cast<Argument*>(arguments[0])); };
  emulator::start_threads(block.x);
  for (const unsigned index : emulator::shuffled(grid.x)) {
    blockIdx.x = index;
    if (!emulator::run_block()) return cudaErrorDivergentBarrier;
  }
  return cudaSuccess;
}

inline int atomicAdd(int* target, int value) { return (*target += value) - value; }
inline void atomicOr(uint32_t* target, uint32_t value) { *target |= value; }
inline void atomicAnd(uint32_t* target, uint32_t value) { *target &= value; }
inline int __ffs(int value) { return __builtin_ffs(value); }

inline uint32_t __float_as_uint(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}
