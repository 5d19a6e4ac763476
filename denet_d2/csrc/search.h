// What the corner search computes, for both the CPU and the CUDA kernel.
//
// A seed is one of the `max_corners` best eligible cells of a corner map. A box is found by pairing
// a top seed with the bottom seed diagonally opposite.
//
// NaN needs no cleaning: every comparison here is written so that NaN loses, as -inf does.
#pragma once

#include <math.h>

#include <cstdint>

#include "host_device.h"

namespace denet {

enum CornerType { kTopLeft, kTopRight, kBottomLeft, kBottomRight, kCornerTypes };

// A diagonal is named by its top corner's type: kTopLeft or kTopRight.
constexpr int kDiagonals = 2;

HOST_DEVICE int diagonally_opposite(int type) { return type ^ 3; }

// A corner or a box. Among equal scores the lower place wins, so the order is total.
struct alignas(16) Ranked {
  uint64_t place;
  float score;
};

HOST_DEVICE bool beats(const Ranked& a, const Ranked& b) {
  return a.score > b.score || (a.score == b.score && a.place < b.place);
}

// Beaten by everything that scores above -inf, and by nothing else.
HOST_DEVICE Ranked lowest_rank() { return {0, -INFINITY}; }

// In cells, inclusive.
struct CellBox {
  int x0, y0, x1, y1;
};

// One call's contiguous tensors and options.
struct Search {
  const float* log_probs;  // B×4×H×W
  const float* log_sizes;  // B×8×H×W, or null
  int64_t* cells;          // B×max_boxes×4
  float* scores;           // B×max_boxes
  int64_t* counts;         // B
  int batch_size, height, width;
  int max_boxes;
  int max_corners;  // at most H×W
  int min_cells;
  float log_threshold;
  bool peaks_only;

  HOST_DEVICE int map_size() const { return height * width; }

  // The same search, narrowed to one image. The methods below work on such a view.
  HOST_DEVICE Search image(int64_t index) const {
    Search view = *this;
    view.batch_size = 1;
    view.log_probs += index * kCornerTypes * map_size();
    if (log_sizes) view.log_sizes += index * 2 * kCornerTypes * map_size();
    view.cells += index * max_boxes * 4;
    view.scores += index * max_boxes;
    view.counts += index;
    return view;
  }

  HOST_DEVICE const float* row(int type, int y) const {
    return log_probs + type * map_size() + y * width;
  }

  HOST_DEVICE bool is_eligible(int type, int y, int x) const {
    const float value = row(type, y)[x];
    if (!(value > log_threshold)) return false;
    if (!peaks_only) return true;
    const int left = x > 0 ? x - 1 : x, right = x + 1 < width ? x + 1 : x;
    bool exceeded = false;
    for (int step = -1; step <= 1; ++step) {
      const float* near = row(type, y + step >= 0 && y + step < height ? y + step : y);
      exceeded |= (near[left] > value) | (near[x] > value) | (near[right] > value);
    }
    return !exceeded;
  }

  HOST_DEVICE static CellBox pair(int diagonal, int top_y, int top_x, int bottom_y, int bottom_x) {
    return diagonal == kTopLeft ? CellBox{top_x, top_y, bottom_x, bottom_y}
                                : CellBox{bottom_x, top_y, top_x, bottom_y};
  }

  HOST_DEVICE bool spans_enough(int first, int last) const { return last - first + 1 >= min_cells; }

  HOST_DEVICE bool is_large_enough(const CellBox& box) const {
    return spans_enough(box.x0, box.x1) && spans_enough(box.y0, box.y1);
  }

  // Where one corner of a box lies in the image's 4×H×W maps.
  HOST_DEVICE int corner_index(int type, const CellBox& box) const {
    return type * map_size() + (type & 2 ? box.y1 : box.y0) * width + (type & 1 ? box.x1 : box.x0);
  }

  // A box that both diagonals find belongs to the top-left one. `is_seed` is 4×H×W.
  HOST_DEVICE bool is_repeat(int diagonal, const CellBox& box, const uint8_t* is_seed) const {
    return diagonal == kTopRight && is_seed[corner_index(kTopLeft, box)] &&
           is_seed[corner_index(kBottomRight, box)];
  }

  // The two corners of a box's left side (kTopLeft) or of its right side (kTopRight).
  HOST_DEVICE float side_score(int top_type, int y0, int y1, int x) const {
    return row(top_type, y0)[x] + row(top_type + 2, y1)[x];
  }

  // Never negative, so a bound on the sides' scores also bounds the box's.
  HOST_DEVICE float size_penalty(const CellBox& box) const {
    if (!log_sizes) return 0.0f;
    const float log_width = logf(float(box.x1 - box.x0 + 1));
    const float log_height = logf(float(box.y1 - box.y0 + 1));
    float total = 0.0f;
    for (int type = 0; type < kCornerTypes; ++type) {
      const float* guess = log_sizes + type * map_size() + corner_index(type, box);
      total += fabsf(guess[0] - log_width) + fabsf(guess[map_size()] - log_height);
    }
    return 0.5f * total;
  }

  // Orders boxes by y0, y1, x0, x1. Always below map_size()².
  HOST_DEVICE uint64_t place_of(const CellBox& box) const {
    return ((uint64_t(box.y0) * height + box.y1) * width + box.x0) * width + box.x1;
  }

  // Writes one slot of the result; lowest_rank() writes padding.
  HOST_DEVICE void write_box(int slot, const Ranked& box) const {
    const uint64_t row_pair = box.place / (uint64_t(width) * width);
    const uint64_t column_pair = box.place % (uint64_t(width) * width);
    cells[4 * slot + 0] = column_pair / width;
    cells[4 * slot + 1] = row_pair / height;
    cells[4 * slot + 2] = column_pair % width;
    cells[4 * slot + 3] = row_pair % height;
    scores[slot] = box.score;
  }
};

}  // namespace denet
