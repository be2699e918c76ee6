// Stops a launch that cannot finish in time.
#pragma once

#include <cstdint>

namespace emulator {

// Called before each block.
void note_progress(uint64_t blocks_done, uint64_t blocks);

// Called for each statement, so it reads the clock only now and then.
void note_step();

}  // namespace emulator
