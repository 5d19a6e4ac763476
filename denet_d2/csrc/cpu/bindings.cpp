#include <ATen/Parallel.h>
#include <torch/library.h>

#include "../calls.h"
#include "kernels.h"

namespace denet::cpu {
namespace {

template <typename Batch>
void for_each_image(const Batch& batch, void (*kernel)(const Batch&)) {
  at::parallel_for(0, batch.batch_size, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) kernel(batch.image(index));
  });
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> search_corners(
    const at::Tensor& log_probs, int64_t max_boxes, int64_t max_corners, double log_threshold,
    bool peaks_only, const std::optional<at::Tensor>& log_sizes, int64_t min_cells) {
  const SearchCall call(log_probs, max_boxes, max_corners, log_threshold, peaks_only, log_sizes,
                        min_cells);
  for_each_image(call.search, search_image);
  return {call.cells, call.scores, call.counts};
}

std::tuple<at::Tensor, at::Tensor> batched_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                               const at::Tensor& classes, double iou_threshold,
                                               int64_t max_kept) {
  const NmsCall call(boxes, scores, classes, iou_threshold, max_kept);
  for_each_image(call.nms, suppress_image);
  return {call.indices, call.counts};
}

}  // namespace

TORCH_LIBRARY_IMPL(denet_d2, CPU, library) {
  library.impl("search_corners", search_corners);
  library.impl("batched_nms", batched_nms);
}

}  // namespace denet::cpu
