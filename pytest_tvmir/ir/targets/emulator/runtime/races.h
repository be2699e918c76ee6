// Finds two accesses to the same memory that nothing orders, of which one changes it.
#pragma once

#include <cstdint>

#include "memory.h"

namespace emulator {

struct Buffer;

enum class Action : uint8_t { kRead, kWrite, kAtomic };

const char* noun(Action action);

// Who last touched each part of a buffer. A cell is as wide as the narrowest access so far.
struct History {
  Span cells;
  int log2_cell_bytes;
};

void check_races(Buffer& buffer, void* address, size_t bytes, Action action);

// A write is announced before it is made, and judged afterwards by whether it changed anything.
// That must happen before the thread's next access to a buffer, and before its turn ends.
void settle_write();
void forget_write();

}  // namespace emulator
