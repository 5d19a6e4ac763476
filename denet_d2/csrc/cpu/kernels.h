// Each function takes one image's view, and is safe to call from several threads at once.
#pragma once

#include "../nms.h"
#include "../search.h"

namespace denet::cpu {

void search_image(const Search& search);
void suppress_image(const Nms& nms);

}  // namespace denet::cpu
