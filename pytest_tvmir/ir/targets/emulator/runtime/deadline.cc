#include "deadline.h"

#include <time.h>

#include <cinttypes>
#include <cmath>

#include "block.h"
#include "finding.h"

namespace emulator {
namespace {

constexpr unsigned kStepsBetweenChecks = 1 << 14;
// Blocks differ in their work, and a machine in its load, so a forecast must be clear to count.
constexpr double kSecondsBeforeForecast = 2;
constexpr double kForecastMargin = 2;

double deadline = INFINITY;
unsigned steps;

struct {
  double started;
  uint64_t blocks_done;
  uint64_t blocks;
  // The turn that a thread had at the last check, and when that turn was first seen.
  uint64_t turn;
  double turn_started;
} progress;

double monotonic_seconds() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);  // The clock of Python's time.monotonic().
  return time.tv_sec + time.tv_nsec * 1e-9;
}

void check_time() {
  const double now = monotonic_seconds();
  const double elapsed = now - progress.started;
  if (progress.turn != turns_taken()) {
    progress.turn = turns_taken();
    progress.turn_started = now;
  }
  const double in_turn = now - progress.turn_started;
  const bool one_thread_holds_on = in_turn > elapsed / 2;
  if (now > deadline && one_thread_holds_on) {
    stop(found(Kind::kOutOfTime,
               "one thread had run for %.1f s at the time limit: its loop never ends, or it waits "
               "for another thread, or the input is too large to emulate within the time limit",
               in_turn)
             .by(here()));
  }
  const bool can_forecast =
      elapsed > kSecondsBeforeForecast && progress.blocks_done > 0 && !one_thread_holds_on;
  const double needed =
      can_forecast ? elapsed / progress.blocks_done * (progress.blocks - progress.blocks_done) : 0;
  if (needed > (deadline - now) * kForecastMargin) {
    stop(found(Kind::kOutOfTime,
               "the input is too large to emulate within the time limit (%" PRIu64 " of %" PRIu64
               " blocks ran in %.1f s)",
               progress.blocks_done, progress.blocks, elapsed));
  }
}

}  // namespace

void note_progress(uint64_t blocks_done, uint64_t blocks) {
  if (blocks_done == 0) progress.started = monotonic_seconds();
  progress.blocks_done = blocks_done;
  progress.blocks = blocks;
}

void note_step() {
  if (++steps % kStepsBetweenChecks == 0) check_time();
}

extern "C" __attribute__((visibility("default"))) void emulator_set_deadline(double seconds) {
  deadline = seconds;
}

}  // namespace emulator
