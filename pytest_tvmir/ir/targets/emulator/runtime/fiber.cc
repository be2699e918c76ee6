// A context only opens the stack. Switches use _longjmp, since swapcontext makes a system call.
#include "fiber.h"

#include <ucontext.h>

namespace emulator {
namespace {

constexpr size_t kStackBytes = 1 << 20;
Fiber* fiber_being_made;

}  // namespace

Fiber::Fiber() : stack_(map_pages_or_stop(kStackBytes)) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack_.begin;
  context.uc_stack.ss_size = stack_.bytes;
  context.uc_link = nullptr;
  makecontext(&context, enter, 0);
  fiber_being_made = this;
  if (_setjmp(caller_) == 0) setcontext(&context);
}

// This frame never returns, so a fiber can start anew wherever it was left.
void Fiber::enter() {
  Fiber* volatile self = fiber_being_made;
  if (_setjmp(self->beginning_) != 0) self->function_();
  _longjmp(self->caller_, 1);
}

void Fiber::start(void (*function)()) {
  function_ = function;
  if (_setjmp(caller_) == 0) _longjmp(beginning_, 1);
}

void Fiber::resume() {
  if (_setjmp(caller_) == 0) _longjmp(suspended_, 1);
}

void Fiber::yield() {
  if (_setjmp(suspended_) == 0) _longjmp(caller_, 1);
}

}  // namespace emulator
