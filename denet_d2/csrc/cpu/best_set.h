#pragma once

#include <algorithm>
#include <vector>

#include "../search.h"

namespace denet::cpu {

// Keeps the best `limit` items of a stream. Trimming now and then costs less than a heap.
class BestSet {
 public:
  explicit BestSet(int limit) : limit_(limit) { items_.reserve(2 * limit_); }

  // What an item must beat to have a chance. It only rises.
  const Ranked& cut() const { return cut_; }

  void offer(const Ranked& item) {
    if (!beats(item, cut_)) return;
    items_.push_back(item);
    if (items_.size() == 2 * limit_) trim();
  }

  // The best items, in no order.
  const std::vector<Ranked>& best() {
    if (items_.size() > limit_) trim();
    return items_;
  }

  const std::vector<Ranked>& best_first() {
    best();
    std::sort(items_.begin(), items_.end(), Beats());
    return items_;
  }

 private:
  // A function object, because the standard algorithms do not inline a function pointer.
  struct Beats {
    bool operator()(const Ranked& a, const Ranked& b) const { return beats(a, b); }
  };

  void trim() {
    std::nth_element(items_.begin(), items_.begin() + (limit_ - 1), items_.end(), Beats());
    items_.resize(limit_);
    cut_ = items_.back();
  }

  size_t limit_;
  std::vector<Ranked> items_;
  Ranked cut_ = lowest_rank();
};

}  // namespace denet::cpu
