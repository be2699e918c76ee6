// What a translated kernel asks of the runtime. Every kernel's compile parses the headers in this
// folder, so they keep clear of the C++ library.
#pragma once

#include <stddef.h>
#include <stdint.h>

// For code that touches only the thread's own variables, or reports its accesses itself.
#define EMULATOR_UNCHECKED __attribute__((no_sanitize_thread))

#pragma GCC visibility push(default)
namespace emulator {

struct Index {
  unsigned x, y, z;
};

// The layout of TVMFFIAny, which tvm-ffi's stable ABI fixes.
struct Argument {
  static constexpr int32_t kFloat = 3;
  int32_t type;
  uint32_t padding;
  union {
    int64_t integer;
    double real;
    void* pointer;
  };
};

struct Launch {
  int source;  // Which of the process's CUDA sources has the kernel.
  const char* kernel;
  void (*call)(const Argument*);
  const Argument* arguments;
  int parameter_count;
  const char* const* buffer_names;  // One for each parameter, null for a scalar.
  int64_t grid[3];
  int64_t block[3];
  int64_t dynamic_shared_bytes;
  int64_t static_shared_bytes;
  int64_t max_shared_bytes;
  int64_t max_threads;  // From __launch_bounds__.
  int line;
};

// Returns as a function of tvm-ffi does: 0, or -1 with an error raised.
int launch(const Launch& launch);

Index thread_index();
Index block_index();
Index block_size();
Index grid_size();
int lane();

void at_line(int line);
[[noreturn]] void inline_ptx();

// The memory of an array that the source declares on that line.
void* local_array(int line, const char* name, size_t bytes);
void* shared_array(int line, const char* name, size_t bytes);
void* dynamic_shared_array(const char* name);

void check_alignment(const void* address, size_t alignment);
void check_atomic(void* address, size_t bytes);

enum class WarpOperation { kActiveMask, kSync, kBallot, kShuffle, kUp, kDown, kXor };
uint64_t warp_call(WarpOperation operation, unsigned mask, uint64_t value, int operand, int width);

// Returns how many threads came with a true predicate.
int barrier(bool predicate);

// A 16-bit float has 5 bits of exponent if it is a half, and 8 if it is a bfloat16.
uint16_t narrow(double value, int exponent_bits);
float widen(uint16_t bits, int exponent_bits);

}  // namespace emulator
#pragma GCC visibility pop
