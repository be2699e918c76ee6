// Shuffles, votes and __syncwarp.
#pragma once

#include "block.h"

namespace emulator {

struct Warp {
  Thread* lanes;
  int size;

  Thread* begin() const { return lanes; }
  Thread* end() const { return lanes + size; }
};

// Called when no lane can run. Lets one group of waiting lanes go on, or returns false if none
// waits.
bool answer_warp_calls(Warp warp);

}  // namespace emulator
