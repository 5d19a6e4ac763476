// The corner search on a CPU: branch and bound over pairs of rows.
//
// For a fixed top and bottom row, a box's score is a left side plus a right side. The rows' maxima
// bound both, so most pairs of rows, and most sides within the rest, cannot beat the running cut.
// Rounding is monotonic and each bound adds in the score's own order, so pruning loses nothing.
#include <algorithm>
#include <vector>

#include "best_set.h"
#include "kernels.h"

namespace denet::cpu {
namespace {

// Unlike std::max, never lets a NaN value through.
float larger(float best, float value) { return value > best ? value : best; }

// The seeds of one type in one row.
struct SeedRow {
  int y;
  int begin, end;    // into Seeds::columns
  float best_seed;   // the best of those seeds
  float best_other;  // the best cell of the other corner type that shares a box's row
};

struct Seeds {
  std::vector<int> columns;
  std::vector<SeedRow> rows;  // the most promising first, so that the cut rises early
};

void mark_seeds(const Search& search, int type, uint8_t* is_seed) {
  BestSet corners(search.max_corners);
  for (int y = 0; y < search.height; ++y) {
    const float* row = search.row(type, y);
    for (int x = 0; x < search.width; ++x) {
      if (row[x] > corners.cut().score && search.is_eligible(type, y, x)) {
        corners.offer({uint64_t(y * search.width + x), row[x]});
      }
    }
  }
  for (const Ranked& corner : corners.best()) is_seed[corner.place] = 1;
}

Seeds group_by_row(const Search& search, int type, const uint8_t* is_seed) {
  Seeds seeds;
  seeds.columns.reserve(search.max_corners);
  for (int y = 0; y < search.height; ++y, is_seed += search.width) {
    SeedRow row{y, int(seeds.columns.size()), 0, -INFINITY, -INFINITY};
    for (int x = 0; x < search.width; ++x) {
      if (!is_seed[x]) continue;
      seeds.columns.push_back(x);
      row.best_seed = larger(row.best_seed, search.row(type, y)[x]);
    }
    row.end = int(seeds.columns.size());
    if (row.begin == row.end) continue;
    const float* other = search.row(type ^ 1, y);
    for (int x = 0; x < search.width; ++x) row.best_other = larger(row.best_other, other[x]);
    if (row.best_other > -INFINITY) seeds.rows.push_back(row);
  }
  std::stable_sort(seeds.rows.begin(), seeds.rows.end(), [](const SeedRow& a, const SeedRow& b) {
    return a.best_seed + a.best_other > b.best_seed + b.best_other;
  });
  return seeds;
}

class BoxFinder {
 public:
  explicit BoxFinder(const Search& search)
      : search_(search),
        is_seed_(kCornerTypes * search.map_size()),
        bottom_sides_(search.width),
        boxes_(search.max_boxes) {
    for (int type = 0; type < kCornerTypes; ++type) {
      uint8_t* is_seed = is_seed_.data() + type * search.map_size();
      mark_seeds(search, type, is_seed);
      seeds_[type] = group_by_row(search, type, is_seed);
    }
  }

  const std::vector<Ranked>& find() {
    // Each step brings in the next best top and bottom row, and pairs them with the earlier ones.
    for (int step = 0; step < search_.height; ++step) {
      for (int diagonal = 0; diagonal < kDiagonals; ++diagonal) {
        const auto& tops = seeds_[diagonal].rows;
        const auto& bottoms = seeds_[diagonally_opposite(diagonal)].rows;
        const int top_count = int(tops.size()), bottom_count = int(bottoms.size());
        for (int i = 0; step < top_count && i < std::min(step + 1, bottom_count); ++i) {
          pair_rows(diagonal, tops[step], bottoms[i]);
        }
        for (int i = 0; step < bottom_count && i < std::min(step, top_count); ++i) {
          pair_rows(diagonal, tops[i], bottoms[step]);
        }
      }
    }
    return boxes_.best_first();
  }

 private:
  void pair_rows(int diagonal, const SeedRow& top, const SeedRow& bottom) {
    if (!search_.spans_enough(top.y, bottom.y)) return;
    // The rows' lowest place lets the bound prune ties too, which saturated maps are full of.
    const uint64_t first_place = search_.place_of({0, top.y, 0, bottom.y});
    const auto may_reach = [&](float bound) { return beats({first_place, bound}, boxes_.cut()); };
    const float top_bound = top.best_seed + bottom.best_other;
    if (!may_reach(top_bound + (top.best_other + bottom.best_seed))) return;

    const int* bottom_columns = seeds_[diagonally_opposite(diagonal)].columns.data();
    int side_count = 0;
    float best_side = -INFINITY;
    for (int i = bottom.begin; i < bottom.end; ++i) {
      const int x = bottom_columns[i];
      const float score = search_.side_score(diagonal ^ 1, top.y, bottom.y, x);
      bottom_sides_[side_count] = {x, score};
      side_count += top_bound + score >= boxes_.cut().score;
      best_side = larger(best_side, score);
    }
    if (side_count == 0) return;

    for (int i = top.begin; i < top.end; ++i) {
      const int x = seeds_[diagonal].columns[i];
      const float top_side = search_.side_score(diagonal, top.y, bottom.y, x);
      if (!may_reach(top_side + best_side)) continue;
      for (int j = 0; j < side_count; ++j) {
        const float sum = top_side + bottom_sides_[j].score;
        if (!may_reach(sum)) continue;
        const CellBox box = Search::pair(diagonal, top.y, x, bottom.y, bottom_sides_[j].x);
        if (search_.is_large_enough(box) && !search_.is_repeat(diagonal, box, is_seed_.data())) {
          boxes_.offer({search_.place_of(box), sum - search_.size_penalty(box)});
        }
      }
    }
  }

  struct Side {
    int x;
    float score;
  };

  const Search search_;
  std::vector<uint8_t> is_seed_;
  Seeds seeds_[kCornerTypes];
  std::vector<Side> bottom_sides_;
  BestSet boxes_;
};

}  // namespace

void search_image(const Search& search) {
  BoxFinder finder(search);
  const std::vector<Ranked>& boxes = finder.find();
  const int count = int(boxes.size());
  for (int slot = 0; slot < search.max_boxes; ++slot) {
    search.write_box(slot, slot < count ? boxes[slot] : lowest_rank());
  }
  *search.counts = count;
}

}  // namespace denet::cpu
