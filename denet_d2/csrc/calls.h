// From an op's arguments to a kernel's raw pointers, on any device.
//
// The Python wrappers explain a user's mistakes. The checks here keep a direct call to torch.ops
// from reading or writing out of bounds.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <optional>

#include "nms.h"
#include "search.h"

namespace denet {

// Both keep every index into one image within an int.
constexpr int64_t kMaxMapCells = 1 << 24;
constexpr int64_t kMaxResults = 1 << 24;

inline at::Tensor checked_input(const char* name, const at::Tensor& tensor, at::IntArrayRef sizes,
                                at::ScalarType dtype, at::Device device) {
  TORCH_CHECK(tensor.sizes() == sizes && tensor.scalar_type() == dtype && tensor.device() == device,
              name, " must be ", dtype, " ", sizes, " on ", device, ", got ", tensor.scalar_type(),
              " ", tensor.sizes(), " on ", tensor.device());
  return tensor.contiguous();
}

inline int checked_count(const char* name, int64_t value, int64_t least, int64_t most) {
  TORCH_CHECK(least <= value && value <= most, name, " must be from ", least, " to ", most,
              ", got ", value);
  return int(value);
}

// Owns the tensors that `search` points into.
struct SearchCall {
  at::Tensor log_probs, log_sizes, cells, scores, counts;
  Search search{};

  SearchCall(const at::Tensor& maps, int64_t max_boxes, int64_t max_corners, double log_threshold,
             bool peaks_only, const std::optional<at::Tensor>& size_maps, int64_t min_cells) {
    const int64_t batch = maps.size(0), height = maps.size(2), width = maps.size(3);
    const int map_size = checked_count("height * width", height * width, 1, kMaxMapCells);
    search.batch_size = checked_count("the batch size", batch, 0, kMaxResults);
    search.height = int(height);
    search.width = int(width);
    search.max_boxes = checked_count("max_boxes", max_boxes, 1, kMaxResults);
    search.max_corners =
        checked_count("max_corners", std::min<int64_t>(max_corners, map_size), 1, map_size);
    search.min_cells = checked_count("min_cells", min_cells, 1, kMaxMapCells);
    search.log_threshold = float(log_threshold);
    search.peaks_only = peaks_only;

    log_probs =
        checked_input("log_probs", maps, {batch, 4, height, width}, at::kFloat, maps.device());
    search.log_probs = log_probs.data_ptr<float>();
    if (size_maps) {
      log_sizes = checked_input("log_sizes", *size_maps, {batch, 8, height, width}, at::kFloat,
                                maps.device());
      search.log_sizes = log_sizes.data_ptr<float>();
    }

    cells = at::empty({batch, max_boxes, 4}, maps.options().dtype(at::kLong));
    scores = at::empty({batch, max_boxes}, maps.options());
    counts = at::empty({batch}, cells.options());
    search.cells = cells.data_ptr<int64_t>();
    search.scores = scores.data_ptr<float>();
    search.counts = counts.data_ptr<int64_t>();
  }
};

// Owns the tensors that `nms` points into.
struct NmsCall {
  at::Tensor boxes, scores, classes, indices, counts;
  Nms nms{};

  NmsCall(const at::Tensor& all_boxes, const at::Tensor& all_scores, const at::Tensor& all_classes,
          double iou_threshold, int64_t max_kept) {
    const int64_t batch = all_boxes.size(0), count = all_boxes.size(1);
    const at::Device device = all_boxes.device();
    nms.batch_size = checked_count("the batch size", batch, 0, kMaxResults);
    nms.box_count = checked_count("the number of boxes", count, 0, kMaxNmsBoxes);
    nms.max_kept = checked_count("max_kept", max_kept, 1, kMaxResults);
    nms.iou_threshold = iou_threshold;

    boxes = checked_input("boxes", all_boxes, {batch, count, 4}, at::kFloat, device);
    scores = checked_input("scores", all_scores, {batch, count}, at::kFloat, device);
    classes = checked_input("classes", all_classes, {batch, count}, at::kLong, device);
    nms.boxes = boxes.data_ptr<float>();
    nms.scores = scores.data_ptr<float>();
    nms.classes = classes.data_ptr<int64_t>();

    indices = at::empty({batch, max_kept}, classes.options());
    counts = at::empty({batch}, classes.options());
    nms.indices = indices.data_ptr<int64_t>();
    nms.counts = counts.data_ptr<int64_t>();
  }
};

}  // namespace denet
