// The ops' schemas. denet_d2/ops documents them.
#include <torch/library.h>

// denet_d2/ops/extension.py reads this from the file, because loading a library that was built for
// another torch can crash.
extern "C" C10_EXPORT const char denet_d2_build[] =
    "denet_d2 built for torch " C10_STRINGIZE(DENET_TORCH_VERSION)
    " on " C10_STRINGIZE(DENET_DEVICES) ";";

TORCH_LIBRARY(denet_d2, library) {
  library.def(
      "search_corners(Tensor log_probs, int max_boxes, int max_corners, float log_threshold, "
      "bool peaks_only, Tensor? log_sizes, int min_cells) -> (Tensor, Tensor, Tensor)");
  library.def(
      "batched_nms(Tensor boxes, Tensor scores, Tensor classes, float iou_threshold, "
      "int max_kept) -> (Tensor, Tensor)");
}
