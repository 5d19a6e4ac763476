// The corner search on a GPU, in four kernels whose grids depend only on shapes:
//
//   pick_seeds    a block for each map keeps its best corners
//   pair_seeds    several blocks for each image ("slices") score the pairs, each keeping its best
//   merge_slices  a block for each image keeps the best of those
//   write_boxes   each box counts the boxes that beat it, which gives its slot
//
// Atomics make the order of every list vary from run to run. The ranking is total, so the result
// does not.
#include <algorithm>

#include "kernels.h"
#include "launch.cuh"
#include "select.cuh"

namespace denet::cuda {
namespace {

struct alignas(8) Seed {
  int y, x;
};

// A round of pair_seeds: a lane takes one bottom seed, and a warp takes a few top seeds.
constexpr int kTileTops = kWarps * BestSet::kOffersPerThread;
constexpr int kTileBottoms = kLanes;

// About one block for each multiprocessor of a large GPU. More slices only mean more to merge.
constexpr int kTargetBlocks = 128;
constexpr int kMaxSlicesPerDiagonal = 16;

// One image's scratch memory.
struct Scratch {
  Ranked* storage;      // a BestSet for each map, and later one for each slice
  Ranked* finalists;    // slices × max_boxes
  Ranked* winners;      // max_boxes
  Seed* seeds;          // 4 × max_corners
  int* seed_counts;     // 4
  int* finalist_count;  // 1
  uint8_t* is_seed;     // 4 × H × W
};

// The argument of every kernel.
struct Plan {
  Search search;
  int slices;
  char* scratch;
  struct {
    int64_t finalists, winners, seeds, counts, is_seed, end;
  } offsets;  // in bytes, within one image's scratch

  __device__ Scratch scratch_of(int image) const {
    char* base = scratch + image * offsets.end;
    int* counts = reinterpret_cast<int*>(base + offsets.counts);
    return {reinterpret_cast<Ranked*>(base),
            reinterpret_cast<Ranked*>(base + offsets.finalists),
            reinterpret_cast<Ranked*>(base + offsets.winners),
            reinterpret_cast<Seed*>(base + offsets.seeds),
            counts,
            counts + kCornerTypes,
            reinterpret_cast<uint8_t*>(base + offsets.is_seed)};
  }

  __device__ uint64_t box_places() const { return uint64_t(search.map_size()) * search.map_size(); }
};

Plan make_plan(const Search& search, void* scratch) {
  const int64_t tiles = int64_t(divide_up(search.max_corners, kTileTops)) *
                        divide_up(search.max_corners, kTileBottoms);
  const int fill_device = kTargetBlocks / (kDiagonals * std::max(search.batch_size, 1));
  const int per_diagonal = std::clamp(fill_device, 1, kMaxSlicesPerDiagonal);
  const int slices = kDiagonals * int(std::min<int64_t>(per_diagonal, tiles));

  int64_t end = 0;
  const auto reserve = [&](int64_t count, int64_t item_bytes) {
    const int64_t start = end, alignment = alignof(Ranked);
    end += (count * item_bytes + alignment - 1) / alignment * alignment;
    return start;
  };
  Plan plan{search, slices, static_cast<char*>(scratch), {}};
  reserve(std::max(kCornerTypes * BestSet::storage_items(search.max_corners),
                   slices * BestSet::storage_items(search.max_boxes)),
          sizeof(Ranked));
  plan.offsets.finalists = reserve(int64_t(slices) * search.max_boxes, sizeof(Ranked));
  plan.offsets.winners = reserve(search.max_boxes, sizeof(Ranked));
  plan.offsets.seeds = reserve(kCornerTypes * search.max_corners, sizeof(Seed));
  plan.offsets.counts = reserve(kCornerTypes + 1, sizeof(int));
  plan.offsets.is_seed = reserve(kCornerTypes * search.map_size(), sizeof(uint8_t));
  plan.offsets.end = end;
  return plan;
}

__global__ void __launch_bounds__(kThreads) pick_seeds(const Plan plan) {
  const int image = blockIdx.x / kCornerTypes, type = blockIdx.x % kCornerTypes;
  const Search search = plan.search.image(image);
  const Scratch scratch = plan.scratch_of(image);
  uint8_t* is_seed = scratch.is_seed + type * search.map_size();
  Ranked* storage = scratch.storage + type * BestSet::storage_items(search.max_corners);

  BestSet corners(storage, search.max_corners, search.map_size());
  for (int first = 0; first < search.map_size(); first += BestSet::kRound) {
    if (first > 0) corners.end_round();
    for (int i = 0; i < BestSet::kOffersPerThread; ++i) {
      const int cell = first + i * kThreads + threadIdx.x;
      if (cell >= search.map_size()) break;
      const int y = cell / search.width, x = cell % search.width;
      is_seed[cell] = 0;
      if (search.is_eligible(type, y, x)) corners.offer({uint64_t(cell), search.row(type, y)[x]});
    }
  }

  const int count = corners.finish();
  for (int i = threadIdx.x; i < count; i += kThreads) {
    const int cell = int(storage[i].place);
    scratch.seeds[type * search.max_corners + i] = {cell / search.width, cell % search.width};
    is_seed[cell] = 1;
  }
  if (threadIdx.x == 0) scratch.seed_counts[type] = count;
  if (threadIdx.x == 0 && type == 0) *scratch.finalist_count = 0;
}

__device__ void offer_pair(const Search& search, int diagonal, Seed top, Seed bottom,
                           const uint8_t* is_seed, BestSet& boxes) {
  const CellBox box = Search::pair(diagonal, top.y, top.x, bottom.y, bottom.x);
  if (!search.is_large_enough(box)) return;
  const float sum = search.side_score(kTopLeft, box.y0, box.y1, box.x0) +
                    search.side_score(kTopRight, box.y0, box.y1, box.x1);
  if (sum >= boxes.cut().score && !search.is_repeat(diagonal, box, is_seed)) {
    boxes.offer({search.place_of(box), sum - search.size_penalty(box)});
  }
}

__global__ void __launch_bounds__(kThreads) pair_seeds(const Plan plan) {
  __shared__ int first_finalist;
  const int image = blockIdx.x / plan.slices, slice = blockIdx.x % plan.slices;
  const Search search = plan.search.image(image);
  const Scratch scratch = plan.scratch_of(image);
  Ranked* storage = scratch.storage + slice * BestSet::storage_items(search.max_boxes);

  const int diagonal = slice % kDiagonals, bottom_type = diagonally_opposite(diagonal);
  const Seed* tops = scratch.seeds + diagonal * search.max_corners;
  const Seed* bottoms = scratch.seeds + bottom_type * search.max_corners;
  const int top_count = scratch.seed_counts[diagonal];
  const int bottom_count = scratch.seed_counts[bottom_type];
  const int tile_rows = divide_up(top_count, kTileTops);
  const int tile_columns = divide_up(bottom_count, kTileBottoms);
  if (tile_columns == 0) return;

  // The diagonal's slices take the tiles in turn, row by row.
  BestSet boxes(storage, search.max_boxes, plan.box_places());
  for (int row = 0, column = slice / kDiagonals;; column += plan.slices / kDiagonals) {
    for (; column >= tile_columns; column -= tile_columns) ++row;
    if (row >= tile_rows) break;
    boxes.end_round();
    const int bottom = column * kTileBottoms + threadIdx.x % kLanes;
    for (int i = 0; i < BestSet::kOffersPerThread; ++i) {
      const int top = row * kTileTops + i * kWarps + threadIdx.x / kLanes;
      if (top < top_count && bottom < bottom_count) {
        offer_pair(search, diagonal, tops[top], bottoms[bottom], scratch.is_seed, boxes);
      }
    }
  }

  const int count = boxes.finish();
  if (threadIdx.x == 0) first_finalist = atomicAdd(scratch.finalist_count, count);
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kThreads) {
    scratch.finalists[first_finalist + i] = storage[i];
  }
}

__global__ void __launch_bounds__(kThreads) merge_slices(const Plan plan) {
  const Search search = plan.search.image(blockIdx.x);
  const Scratch scratch = plan.scratch_of(blockIdx.x);
  const int count = *scratch.finalist_count;
  if (count > search.max_boxes) {
    select_best(scratch.finalists, count, search.max_boxes, digits_for(plan.box_places()),
                scratch.winners);
  } else {
    for (int i = threadIdx.x; i < count; i += kThreads) scratch.winners[i] = scratch.finalists[i];
  }
  if (threadIdx.x == 0) *search.counts = count > search.max_boxes ? search.max_boxes : count;
}

// A block takes one box for each lane, and its warps share out the rivals.
__global__ void __launch_bounds__(kThreads) write_boxes(const Plan plan) {
  __shared__ int slots[kLanes];
  const int blocks_per_image = divide_up(plan.search.max_boxes, kLanes);
  const int image = blockIdx.x / blocks_per_image;
  const int lane = threadIdx.x % kLanes, warp = threadIdx.x / kLanes;
  const int index = blockIdx.x % blocks_per_image * kLanes + lane;
  const Search search = plan.search.image(image);
  const Ranked* winners = plan.scratch_of(image).winners;
  const int count = int(*search.counts);
  const Ranked box = index < count ? winners[index] : lowest_rank();

  if (warp == 0) slots[lane] = index < count ? 0 : index;
  __syncthreads();
  if (index < count) {
    int better = 0;
    for (int rival = warp; rival < count; rival += kWarps) better += beats(winners[rival], box);
    atomicAdd(&slots[lane], better);
  }
  __syncthreads();
  if (warp == 0 && index < search.max_boxes) search.write_box(slots[lane], box);
}

}  // namespace

size_t search_scratch_bytes(const Search& search) {
  return size_t(search.batch_size * make_plan(search, nullptr).offsets.end);
}

cudaError_t launch_search(const Search& search, void* scratch, cudaStream_t stream) {
  const Plan plan = make_plan(search, scratch);
  const int64_t images = search.batch_size;
  cudaError_t status = launch(pick_seeds, images * kCornerTypes, stream, plan);
  if (status == cudaSuccess) status = launch(pair_seeds, images * plan.slices, stream, plan);
  if (status == cudaSuccess) status = launch(merge_slices, images, stream, plan);
  if (status != cudaSuccess) return status;
  return launch(write_boxes, images * divide_up(search.max_boxes, kLanes), stream, plan);
}

}  // namespace denet::cuda
