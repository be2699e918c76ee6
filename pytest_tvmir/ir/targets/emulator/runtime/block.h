// The threads of one block. Each runs until it ends or has to wait, and then the next has its turn.
#pragma once

#include "emulator.h"
#include "fiber.h"
#include "finding.h"

namespace emulator {

constexpr int kWarpSize = 32;

enum class State { kReady, kAtBarrier, kAtWarpCall, kFinished };

struct WarpCall {
  WarpOperation operation;
  unsigned mask;
  uint64_t value;
  int operand;
  int width;
};

struct Thread {
  int number;
  Index index;
  State state;
  int line;
  Fiber* fiber;  // Null before the thread's first turn, and after its last.
  bool predicate;
  WarpCall call;
  uint64_t answer;  // What the barrier or the warp call returns.
  // What each lane of the warp did before this time is ordered before what this thread does now.
  uint32_t synced_with[kWarpSize];
};

// A logical clock, which ticks whenever threads synchronize. It is never 0.
struct Clock {
  uint32_t now;
  uint32_t last_barrier;
};

extern Thread* running;  // Null outside a thread's turn.
extern uint64_t current_block;
extern Clock block_clock;

inline uint64_t count(Index size) { return uint64_t{size.x} * size.y * size.z; }

Place place_of(uint64_t block, int thread, int line);
inline Place place_of(const Thread& thread) {
  return place_of(current_block, thread.number, thread.line);
}
inline Place here() { return place_of(*running); }

uint64_t turns_taken();

void prepare_threads();
void run_block(uint64_t block);
void abandon_threads();

// Ends the running thread's turn, and returns its answer when it has the next.
uint64_t wait_as(State state);

}  // namespace emulator
