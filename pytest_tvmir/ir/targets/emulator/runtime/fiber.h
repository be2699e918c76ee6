// A stack on which a CUDA thread can wait for others.
#pragma once

#include <setjmp.h>

#include "memory.h"

namespace emulator {

class Fiber {
 public:
  Fiber();

  // These two return when the fiber yields, or when its function ends.
  void start(void (*function)());
  void resume();

  // Called on the fiber.
  void yield();

  bool has_on_stack(const void* address) const { return stack_.reaches(address); }

 private:
  [[noreturn]] static void enter();

  Span stack_;
  void (*function_)() = nullptr;
  jmp_buf beginning_;
  jmp_buf suspended_;
  jmp_buf caller_;
};

}  // namespace emulator
