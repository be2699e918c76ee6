#include "races.h"

#include <algorithm>
#include <cstring>

#include "block.h"
#include "buffers.h"

namespace emulator {
namespace {

constexpr int kLog2WidestCell = 3;

struct Access {
  uint32_t time;  // 0 if there was none.
  uint32_t block;
  int line;
  uint16_t thread;
  Action action;
  bool is_repeated;  // Another thread wrote the same value, so a reader may have its own.
};

struct Cell {
  Access change;
  // Reads, and writes that changed nothing: the last, and of the others the one furthest from it.
  Access last_look;
  Access other_look;
};

struct Cells {
  Cell* first;
  Cell* past;
  Cell* begin() const { return first; }
  Cell* end() const { return past; }
};

struct {
  const Buffer* buffer;  // Null if no write waits to be judged.
  Cells cells;
  Access access;
  const void* address;
  size_t bytes;
  char before[16];
} pending;

// How far an earlier access is from being ordered before what the running thread does now.
enum class Distance { kOrdered, kSameWarp, kSameBlock, kOtherBlock };

Distance distance_of(const Access& earlier, const Buffer& buffer) {
  if (earlier.time == 0) return Distance::kOrdered;
  if (earlier.block != uint32_t(current_block)) {
    return buffer.space == Space::kShared ? Distance::kOrdered : Distance::kOtherBlock;
  }
  if (earlier.thread == running->number || earlier.time < block_clock.last_barrier) {
    return Distance::kOrdered;
  }
  if (earlier.thread / kWarpSize != running->number / kWarpSize) return Distance::kSameBlock;
  const bool synced = earlier.time < running->synced_with[earlier.thread % kWarpSize];
  return synced ? Distance::kOrdered : Distance::kSameWarp;
}

bool races(const Access& earlier, const Access& access, const Buffer& buffer) {
  const bool both_atomic = earlier.action == Action::kAtomic && access.action == Action::kAtomic;
  return !both_atomic && distance_of(earlier, buffer) != Distance::kOrdered;
}

void report_race(const Access& earlier, const Access& access, const Buffer& buffer,
                 const void* address) {
  // Lockstep orders a warp's instructions, but not the lanes within one store.
  const bool same_store = earlier.line == access.line && earlier.action != Action::kRead &&
                          access.action != Action::kRead;
  const bool hidden = distance_of(earlier, buffer) == Distance::kSameWarp && !same_store;
  if (hidden && has_deferred()) return;
  Finding finding =
      found(hidden ? Kind::kLockstepRace : Kind::kRace,
            "nothing orders one thread's %s and another's %s at byte %td of %s memory",
            noun(access.action), noun(earlier.action), buffer.offset_of(address),
            buffer.space == Space::kShared ? "shared" : "global");
  finding.in(buffer.name)
      .by(place_of(current_block, access.thread, access.line))
      .by(place_of(earlier.block, earlier.thread, earlier.line));
  if (!hidden) stop(finding);
  defer(finding);
}

void record_look(Cell& cell, const Access& access, const Buffer& buffer) {
  const Distance distance = distance_of(cell.last_look, buffer);
  if (distance != Distance::kOrdered && distance >= distance_of(cell.other_look, buffer)) {
    cell.other_look = cell.last_look;
  }
  cell.last_look = access;
}

void record_change(Cell& cell, const Access& access, const Buffer& buffer, const void* address) {
  for (const Access* earlier : {&cell.change, &cell.other_look, &cell.last_look}) {
    if (races(*earlier, access, buffer)) report_race(*earlier, access, buffer, address);
  }
  // Another lane's write is kept, to see whether this lane goes on to make the same store.
  if (!races(cell.change, access, buffer)) cell.change = access;
}

void split_cells(Buffer& buffer, int log2_cell_bytes) {
  History& history = buffer.history;
  const size_t cell_count = (buffer.bytes >> log2_cell_bytes) + 1;
  const Span cells = map_pages_or_stop(cell_count * sizeof(Cell));
  if (const Cell* wide = reinterpret_cast<Cell*>(history.cells.begin)) {
    const int shift = history.log2_cell_bytes - log2_cell_bytes;
    for (size_t i = 0; i < cell_count; ++i)
      reinterpret_cast<Cell*>(cells.begin)[i] = wide[i >> shift];
  }
  unmap_pages(history.cells);
  history = {cells, log2_cell_bytes};
}

Cells cells_of(Buffer& buffer, const void* address, size_t bytes) {
  const size_t offset = buffer.offset_of(address);
  const int widest_fit = __builtin_ctzl(offset | bytes | 1 << kLog2WidestCell);
  const History& history = buffer.history;
  if (!history.cells.begin || widest_fit < history.log2_cell_bytes) split_cells(buffer, widest_fit);
  Cell* first = reinterpret_cast<Cell*>(history.cells.begin) + (offset >> history.log2_cell_bytes);
  return {first, first + (bytes >> history.log2_cell_bytes)};
}

}  // namespace

const char* noun(Action action) {
  return action == Action::kRead ? "read" : action == Action::kWrite ? "write" : "atomic update";
}

void check_races(Buffer& buffer, void* address, size_t bytes, Action action) {
  const Cells cells = cells_of(buffer, address, bytes);
  const Access access{block_clock.now, uint32_t(current_block),
                      running->line,   uint16_t(running->number),
                      action,          false};
  if (action == Action::kRead) {
    for (Cell& cell : cells) {
      if (!cell.change.is_repeated && races(cell.change, access, buffer)) {
        report_race(cell.change, access, buffer, address);
      }
      record_look(cell, access, buffer);
    }
  } else if (bytes <= sizeof pending.before) {
    pending = {&buffer, cells, access, address, bytes, {}};
    std::memcpy(pending.before, address, bytes);
  } else {
    for (Cell& cell : cells) record_change(cell, access, buffer, address);
  }
}

void settle_write() {
  if (!pending.buffer) return;
  const Buffer& buffer = *pending.buffer;
  pending.buffer = nullptr;
  const bool changed = std::memcmp(pending.before, pending.address, pending.bytes) != 0;
  for (Cell& cell : pending.cells) {
    if (changed) {
      record_change(cell, pending.access, buffer, pending.address);
    } else {
      if (races(cell.change, pending.access, buffer)) cell.change.is_repeated = true;
      record_look(cell, pending.access, buffer);
    }
  }
}

void forget_write() { pending.buffer = nullptr; }

}  // namespace emulator
