// The memory that a launch may touch, and the check of each access against it.
#pragma once

#include "block.h"
#include "memory.h"
#include "races.h"

namespace emulator {

enum class Space { kGlobal, kShared, kLocal };

struct Buffer {
  const char* name;
  Space space;
  Span memory;
  size_t bytes;
  size_t thread_stride;  // A local array has a copy for each thread.
  History history;

  char* begin() const { return memory.begin + thread_stride * running->number; }
  ptrdiff_t offset_of(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin());
  }
  bool holds(const void* address, size_t size) const {
    return size <= bytes && size_t(offset_of(address)) <= bytes - size;
  }
};

void add_parameters();
void refill_shared_memory();
void drop_buffers();

// Called just before the running thread makes the access. `site` is the code that makes it.
void check_access(void* address, size_t bytes, Action action, const void* site);

}  // namespace emulator
