// What non-maximum suppression computes, for both the CPU and the CUDA kernel.
#pragma once

#include <math.h>

#include <cstdint>

#include "host_device.h"

namespace denet {

// The CUDA kernel keeps one bit for each box in shared memory.
constexpr int kMaxNmsBoxes = 1 << 16;

// One call's contiguous tensors and options.
struct Nms {
  const float* boxes;      // B×N×4: x0, y0, x1, y1
  const float* scores;     // B×N, best first
  const int64_t* classes;  // B×N
  int64_t* indices;        // B×max_kept
  int64_t* counts;         // B
  int batch_size, box_count, max_kept;
  double iou_threshold;  // double, so that an IoU on the threshold falls as in torchvision

  // The same call, narrowed to one image. The methods below work on such a view.
  HOST_DEVICE Nms image(int64_t index) const {
    Nms view = *this;
    view.batch_size = 1;
    view.boxes += index * box_count * 4;
    view.scores += index * box_count;
    view.classes += index * box_count;
    view.indices += index * max_kept;
    view.counts += index;
    return view;
  }

  HOST_DEVICE bool is_padding(int index) const { return !(scores[index] > -INFINITY); }

  HOST_DEVICE bool suppresses(int kept, int other) const {
    if (classes[kept] != classes[other]) return false;
    const float *a = boxes + 4 * kept, *b = boxes + 4 * other;
    const float shared = overlap(a[0], a[2], b[0], b[2]) * overlap(a[1], a[3], b[1], b[3]);
    return shared / (area(a) + area(b) - shared) > iou_threshold;
  }

  HOST_DEVICE static float area(const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); }

  HOST_DEVICE static float overlap(float a0, float a1, float b0, float b1) {
    const float length = (a1 < b1 ? a1 : b1) - (a0 > b0 ? a0 : b0);
    return length > 0.0f ? length : 0.0f;
  }
};

}  // namespace denet
