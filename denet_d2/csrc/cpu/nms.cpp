#include <algorithm>

#include "kernels.h"

namespace denet::cpu {

void suppress_image(const Nms& nms) {
  int count = 0;
  for (int index = 0; index < nms.box_count && count < nms.max_kept; ++index) {
    const auto suppresses = [&](int64_t kept) { return nms.suppresses(int(kept), index); };
    if (!nms.is_padding(index) && std::none_of(nms.indices, nms.indices + count, suppresses)) {
      nms.indices[count++] = index;
    }
  }
  std::fill(nms.indices + count, nms.indices + nms.max_kept, 0);
  *nms.counts = count;
}

}  // namespace denet::cpu
