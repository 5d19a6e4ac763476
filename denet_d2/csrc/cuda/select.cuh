// Exact top-k within one thread block, by radix selection.
//
// Every thread of the block must call these functions together, with the same arguments, except
// for BestSet::offer. The lists lie in global memory, so shared memory puts no limit on k.
#pragma once

#include "../search.h"
#include "launch.cuh"

namespace denet::cuda {

constexpr int kScoreDigits = 4;
constexpr int kBins = 256;
constexpr int kGroupBins = 16;

// An item's score and then its place, as base-256 digits that are lower for a better item.
struct Digits {
  uint32_t score;
  uint64_t place;  // shifted so that the first digit in use is the top byte

  __device__ static Digits of(const Ranked& item, int place_digits) {
    const uint32_t bits = item.score == 0.0f ? 0u : __float_as_uint(item.score);  // -0 ties with 0
    return {bits >> 31 ? bits : bits ^ 0x7fffffffu, item.place << (64 - 8 * place_digits)};
  }

  __device__ int at(int index) const {
    return index < kScoreDigits ? (score >> (24 - 8 * index)) & 255
                                : (place >> (88 - 8 * index)) & 255;
  }

  __device__ void insert(int index, int digit) {
    if (index < kScoreDigits) {
      score |= uint32_t(digit) << (24 - 8 * index);
    } else {
      place |= uint64_t(digit) << (88 - 8 * index);
    }
  }

  __device__ Digits masked(const Digits& mask) const {
    return {score & mask.score, place & mask.place};
  }
  __device__ bool operator==(const Digits& other) const {
    return score == other.score && place == other.place;
  }
  __device__ bool operator<=(const Digits& other) const {
    return score < other.score || (score == other.score && place <= other.place);
  }
};

// How many digits hold any place below `place_count`.
__device__ inline int digits_for(uint64_t place_count) {
  int digits = 1;
  while (digits < 8 && (place_count - 1) >> (8 * digits)) ++digits;
  return digits;
}

struct Bin {
  int digit;
  int before;  // items in lower bins
  int size;
};

// The bin of a shared histogram that holds the `wanted`-th item, counting from 1.
__device__ inline Bin find_bin(const int* histogram, int wanted) {
  __shared__ int group_sizes[kBins / kGroupBins];
  __shared__ Bin found;
  for (int group = threadIdx.x; group < kBins / kGroupBins; group += kThreads) {
    int size = 0;
    for (int i = 0; i < kGroupBins; ++i) size += histogram[group * kGroupBins + i];
    group_sizes[group] = size;
  }
  __syncthreads();
  for (int digit = threadIdx.x; digit < kBins; digit += kThreads) {
    const int group = digit / kGroupBins;
    int before = 0;
    for (int i = 0; i < group; ++i) before += group_sizes[i];
    for (int i = group * kGroupBins; i < digit; ++i) before += histogram[i];
    if (before < wanted && wanted <= before + histogram[digit]) {
      found = {digit, before, histogram[digit]};
    }
  }
  __syncthreads();
  return found;
}

// Copies the best `limit` of `count` items to `best`, in no order, and returns the worst of them.
// Needs `limit` <= `count`, and distinct places.
__device__ inline Ranked select_best(const Ranked* items, int count, int limit, int place_digits,
                                     Ranked* best) {
  __shared__ int histogram[kBins];
  __shared__ int copied;
  __shared__ int worst_slot;

  // Learn the `limit`-th item's digits, one at a time, until no other item shares them.
  Digits prefix{0, 0}, known{0, 0};
  int wanted = limit;
  for (int index = 0; index < kScoreDigits + place_digits; ++index) {
    for (int digit = threadIdx.x; digit < kBins; digit += kThreads) histogram[digit] = 0;
    if (threadIdx.x == 0) copied = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kThreads) {
      const Digits digits = Digits::of(items[i], place_digits);
      if (digits.masked(known) == prefix) atomicAdd(&histogram[digits.at(index)], 1);
    }
    __syncthreads();
    const Bin bin = find_bin(histogram, wanted);
    prefix.insert(index, bin.digit);
    known.insert(index, kBins - 1);
    wanted -= bin.before;
    if (bin.size == 1) break;
  }

  for (int i = threadIdx.x; i < count; i += kThreads) {
    const Ranked item = items[i];
    const Digits digits = Digits::of(item, place_digits).masked(known);
    if (digits <= prefix) {
      const int slot = atomicAdd(&copied, 1);
      best[slot] = item;
      if (digits == prefix) worst_slot = slot;
    }
  }
  __syncthreads();
  return best[worst_slot];
}

// Keeps the best `limit` items of a stream that arrives in rounds. One for each block.
class BestSet {
 public:
  static constexpr int kOffersPerThread = 4;
  static constexpr int kRound = kOffersPerThread * kThreads;

  // Slack of one round, so that not every round ends in a trim; the round itself; select's output.
  __host__ __device__ static int64_t storage_items(int limit) { return 2 * (limit + kRound); }

  __device__ BestSet(Ranked* storage, int limit, uint64_t place_count)
      : items_(storage), limit_(limit), place_digits_(digits_for(place_count)) {
    if (threadIdx.x == 0) shared_count() = 0;
    __syncthreads();
  }

  // What an item must beat to have a chance. It only rises.
  __device__ const Ranked& cut() const { return cut_; }

  // Each thread may offer up to kOffersPerThread items in a round.
  __device__ void offer(const Ranked& item) {
    if (beats(item, cut_)) items_[atomicAdd(&shared_count(), 1)] = item;
  }

  __device__ void end_round() { trim_above(limit_ + kRound); }

  // Leaves the best items, in no order, at the start of the storage, and returns how many.
  __device__ int finish() { return trim_above(limit_); }

 private:
  __device__ static int& shared_count() {
    __shared__ int count;
    return count;
  }

  __device__ int trim_above(int most) {
    __syncthreads();
    const int count = shared_count();
    __syncthreads();  // All threads must see the same count, so no offer may come before this.
    if (count <= most) return count;
    Ranked* best = items_ + limit_ + 2 * kRound;
    cut_ = select_best(items_, count, limit_, place_digits_, best);
    for (int i = threadIdx.x; i < limit_; i += kThreads) items_[i] = best[i];
    if (threadIdx.x == 0) shared_count() = limit_;
    __syncthreads();
    return limit_;
  }

  Ranked* items_;
  int limit_, place_digits_;
  Ranked cut_ = lowest_rank();
};

}  // namespace denet::cuda
