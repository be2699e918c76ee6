#include "block.h"

#include <algorithm>
#include <vector>

#include "deadline.h"
#include "launch.h"
#include "races.h"
#include "warp.h"

namespace emulator {

Thread* running;
uint64_t current_block;
Clock block_clock;

namespace {

std::vector<Thread> threads;
std::vector<Fiber*> idle_fibers;  // A kernel that never waits needs only one.
Index current_block_index;
uint64_t turns;

Index unflatten(uint64_t number, Index size) {
  return {unsigned(number % size.x), unsigned(number / size.x % size.y),
          unsigned(number / size.x / size.y)};
}

void run_kernel() {
  at_line(current_launch().line);
  current_launch().call(current_launch().arguments);
  settle_write();
  running->state = State::kFinished;
}

Fiber* take_fiber() {
  if (idle_fibers.empty()) return new Fiber();
  Fiber* fiber = idle_fibers.back();
  idle_fibers.pop_back();
  return fiber;
}

void release_fiber(Thread& thread) {
  if (thread.fiber) idle_fibers.push_back(thread.fiber);
  thread.fiber = nullptr;
}

void give_turn(Thread& thread) {
  ++turns;
  running = &thread;
  if (thread.fiber) {
    thread.fiber->resume();
  } else {
    thread.fiber = take_fiber();
    thread.fiber->start(run_kernel);
  }
  running = nullptr;
  if (thread.state == State::kFinished) release_fiber(thread);
}

// Until every lane has finished or waits at a barrier.
void run_warp(Warp warp) {
  do {
    for (Thread& thread : warp) {
      if (thread.state == State::kReady) give_turn(thread);
    }
  } while (answer_warp_calls(warp));
}

// Returns false if no thread waits.
bool open_barrier() {
  const auto waits = [](const Thread& thread) { return thread.state == State::kAtBarrier; };
  const auto first = std::find_if(threads.begin(), threads.end(), waits);
  if (first == threads.end()) return false;
  int votes = 0;
  for (const Thread& thread : threads) {
    // A device does not wait for a thread that has ended, by `return` or by skipping the barrier.
    if (thread.state == State::kFinished) continue;
    if (!waits(thread) || thread.line != first->line) {
      stop(found(Kind::kBarrierDivergence, "one thread waits at a barrier, and another elsewhere")
               .by(place_of(*first))
               .by(place_of(thread)));
    }
    votes += thread.predicate;
  }
  for (Thread& thread : threads) {
    if (!waits(thread)) continue;
    thread.state = State::kReady;
    thread.answer = votes;
  }
  block_clock.last_barrier = ++block_clock.now;
  return true;
}

}  // namespace

Place place_of(uint64_t block, int thread, int line) {
  return {unflatten(block, grid_size()), unflatten(thread, block_size()), line};
}

uint64_t turns_taken() { return turns; }

void prepare_threads() {
  threads.assign(count(block_size()), Thread{});
  for (size_t number = 0; number < threads.size(); ++number) {
    threads[number].number = number;
    threads[number].index = unflatten(number, block_size());
  }
  block_clock = {};
}

void run_block(uint64_t block) {
  current_block = block;
  current_block_index = unflatten(block, grid_size());
  block_clock.last_barrier = ++block_clock.now;
  for (Thread& thread : threads) thread.state = State::kReady;
  do {
    for (size_t first = 0; first < threads.size(); first += kWarpSize) {
      run_warp({&threads[first], std::min<int>(kWarpSize, threads.size() - first)});
    }
  } while (open_barrier());
}

void abandon_threads() {
  running = nullptr;
  forget_write();
  for (Thread& thread : threads) release_fiber(thread);
}

uint64_t wait_as(State state) {
  settle_write();
  running->state = state;
  running->fiber->yield();
  return running->answer;
}

Index thread_index() { return running->index; }
Index block_index() { return current_block_index; }
int lane() { return running->number % kWarpSize; }

void at_line(int line) {
  running->line = line;
  note_step();
}

int barrier(bool predicate) {
  running->predicate = predicate;
  return wait_as(State::kAtBarrier);
}

}  // namespace emulator
