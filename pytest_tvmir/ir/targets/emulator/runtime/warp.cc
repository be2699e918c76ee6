#include "warp.h"

#include <algorithm>
#include <cstring>

namespace emulator {
namespace {

unsigned bit_of(const Thread& thread) { return 1u << thread.number % kWarpSize; }

template <class Predicate>
unsigned lanes_where(Warp warp, Predicate predicate) {
  unsigned lanes = 0;
  for (const Thread& thread : warp) {
    if (predicate(thread)) lanes |= bit_of(thread);
  }
  return lanes;
}

// The lanes that wait in the same call as this one.
unsigned group_of(Warp warp, const Thread& member) {
  const WarpCall& call = member.call;
  return lanes_where(warp, [&](const Thread& thread) {
    return thread.state == State::kAtWarpCall && thread.call.operation == call.operation &&
           thread.call.mask == call.mask &&
           (call.operation != WarpOperation::kActiveMask || thread.line == member.line);
  });
}

int source_lane(int lane, const WarpCall& call) {
  const int first = lane / call.width * call.width;
  const int last = first + call.width - 1;
  const int operand = call.operand & (kWarpSize - 1);
  switch (call.operation) {
    case WarpOperation::kUp:
      return lane - operand >= first ? lane - operand : lane;
    case WarpOperation::kDown:
      return lane + operand <= last ? lane + operand : lane;
    case WarpOperation::kXor:
      return (lane ^ operand) <= last ? lane ^ operand : lane;
    default:
      return first + operand % call.width;
  }
}

uint64_t answer_for(Warp warp, unsigned group, int lane) {
  const WarpCall& call = warp.lanes[lane].call;
  switch (call.operation) {
    case WarpOperation::kActiveMask:
    case WarpOperation::kSync:
      return group;
    case WarpOperation::kBallot:
      return group & lanes_where(warp, [](const Thread& thread) { return thread.call.value; });
    default:
      // Reductions read absent lanes and drop the value, so that alone is no fault.
      const int source = source_lane(lane, call);
      uint64_t junk;
      std::memset(&junk, kJunk, sizeof junk);
      return group >> source & 1 ? warp.lanes[source].call.value : junk;
  }
}

// Of the warp's calls only __syncwarp orders memory.
void synchronize(Warp warp, unsigned group) {
  ++block_clock.now;
  uint32_t known[kWarpSize] = {};
  for (const Thread& thread : warp) {
    if (!(group & bit_of(thread))) continue;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      known[lane] = std::max(known[lane], thread.synced_with[lane]);
    }
    known[thread.number % kWarpSize] = block_clock.now;
  }
  for (Thread& thread : warp) {
    if (group & bit_of(thread)) std::memcpy(thread.synced_with, known, sizeof known);
  }
}

void release(Warp warp, const Thread& member) {
  const unsigned group = group_of(warp, member);
  if (member.call.operation == WarpOperation::kSync) synchronize(warp, group);
  for (int lane = 0; lane < warp.size; ++lane) {
    if (!(group >> lane & 1)) continue;
    warp.lanes[lane].answer = answer_for(warp, group, lane);
    warp.lanes[lane].state = State::kReady;
  }
}

// The lanes in this one's mask that have neither joined it nor ended.
unsigned awaited_by(Warp warp, const Thread& member) {
  const auto is_live = [](const Thread& thread) { return thread.state != State::kFinished; };
  return member.call.mask & lanes_where(warp, is_live) & ~group_of(warp, member);
}

}  // namespace

bool answer_warp_calls(Warp warp) {
  const Thread* stuck = nullptr;
  const Thread* earliest_query = nullptr;
  for (const Thread& thread : warp) {
    if (thread.state != State::kAtWarpCall) continue;
    if (thread.call.operation == WarpOperation::kActiveMask) {
      if (!earliest_query || thread.line < earliest_query->line) earliest_query = &thread;
    } else if (awaited_by(warp, thread)) {
      if (!stuck) stuck = &thread;
    } else {
      release(warp, thread);
      return true;
    }
  }
  // The lanes furthest behind go first, so that the warp comes together again after a branch.
  if (earliest_query) {
    release(warp, *earliest_query);
    return true;
  }
  if (!stuck) return false;
  const Thread& absent = warp.lanes[__builtin_ctz(awaited_by(warp, *stuck))];
  stop(found(Kind::kWarpDivergence,
             "one thread waits for the lanes 0x%08x, and one of them never comes", stuck->call.mask)
           .by(place_of(*stuck))
           .by(place_of(absent)));
}

uint64_t warp_call(WarpOperation operation, unsigned mask, uint64_t value, int operand, int width) {
  if (operation != WarpOperation::kActiveMask && !(mask & bit_of(*running))) {
    stop(found(Kind::kWarpDivergence, "lane %d is not in its own mask, 0x%08x", lane(), mask)
             .by(here()));
  }
  if (width < 1 || width > kWarpSize || (width & (width - 1))) {
    stop(found(Kind::kCannotEmulate, "CUDA does not define a shuffle of width %d", width)
             .by(here()));
  }
  running->call = {operation, mask, value, operand, width};
  return wait_as(State::kAtWarpCall);
}

}  // namespace emulator
