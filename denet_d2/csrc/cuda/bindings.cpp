#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "../calls.h"
#include "kernels.h"

namespace denet::cuda {
namespace {

std::tuple<at::Tensor, at::Tensor, at::Tensor> search_corners(
    const at::Tensor& log_probs, int64_t max_boxes, int64_t max_corners, double log_threshold,
    bool peaks_only, const std::optional<at::Tensor>& log_sizes, int64_t min_cells) {
  const c10::cuda::CUDAGuard guard(log_probs.device());
  const SearchCall call(log_probs, max_boxes, max_corners, log_threshold, peaks_only, log_sizes,
                        min_cells);
  // Torch's allocator reuses memory in stream order, so this may be freed while the kernels run.
  const at::Tensor scratch = at::empty({int64_t(search_scratch_bytes(call.search))},
                                       log_probs.options().dtype(at::kByte));
  C10_CUDA_CHECK(launch_search(call.search, scratch.data_ptr(), c10::cuda::getCurrentCUDAStream()));
  return {call.cells, call.scores, call.counts};
}

std::tuple<at::Tensor, at::Tensor> batched_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                               const at::Tensor& classes, double iou_threshold,
                                               int64_t max_kept) {
  const c10::cuda::CUDAGuard guard(boxes.device());
  const NmsCall call(boxes, scores, classes, iou_threshold, max_kept);
  C10_CUDA_CHECK(launch_nms(call.nms, c10::cuda::getCurrentCUDAStream()));
  return {call.indices, call.counts};
}

}  // namespace

TORCH_LIBRARY_IMPL(denet_d2, CUDA, library) {
  library.impl("search_corners", search_corners);
  library.impl("batched_nms", batched_nms);
}

}  // namespace denet::cuda
