// Kernels are compiled with -fsanitize=thread, so g++ calls these before each access to memory.
// They are linked in place of the sanitizer's own library.
#include "buffers.h"

using emulator::Action;

#pragma GCC visibility push(default)
extern "C" {

#define EMULATOR_HOOK(name, bytes, action)                                       \
  void name(void* address) {                                                     \
    emulator::check_alignment(address, bytes);                                   \
    emulator::check_access(address, bytes, action, __builtin_return_address(0)); \
  }

EMULATOR_HOOK(__tsan_read1, 1, Action::kRead)
EMULATOR_HOOK(__tsan_read2, 2, Action::kRead)
EMULATOR_HOOK(__tsan_read4, 4, Action::kRead)
EMULATOR_HOOK(__tsan_read8, 8, Action::kRead)
EMULATOR_HOOK(__tsan_read16, 16, Action::kRead)
EMULATOR_HOOK(__tsan_write1, 1, Action::kWrite)
EMULATOR_HOOK(__tsan_write2, 2, Action::kWrite)
EMULATOR_HOOK(__tsan_write4, 4, Action::kWrite)
EMULATOR_HOOK(__tsan_write8, 8, Action::kWrite)
EMULATOR_HOOK(__tsan_write16, 16, Action::kWrite)

void __tsan_read_range(void* address, size_t bytes) {
  emulator::check_access(address, bytes, Action::kRead, __builtin_return_address(0));
}

void __tsan_write_range(void* address, size_t bytes) {
  emulator::check_access(address, bytes, Action::kWrite, __builtin_return_address(0));
}

void __tsan_init() {}
}
#pragma GCC visibility pop
