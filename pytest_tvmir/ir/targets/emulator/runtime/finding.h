// Why a launch was stopped. findings.py reads these structures, and has the same layouts.
#pragma once

#include "emulator.h"

namespace emulator {

enum class Kind : int {
  kCannotEmulate,
  kOutOfBounds,
  kMisaligned,
  kRace,
  kLockstepRace,
  kBarrierDivergence,
  kWarpDivergence,
  kLaunchLimit,
  kOutOfTime,
};

struct Place {
  Index block;
  Index thread;
  int line;
};

struct Finding {
  Kind kind;
  int source;
  const char* kernel;
  const char* buffer;  // Null if there is none, or if the address is far from every one.
  int line;
  int place_count;
  Place places[2];
  char detail[256];

  Finding& in(const char* buffer_name) {
    buffer = buffer_name;
    return *this;
  }

  Finding& by(const Place& place) {
    if (place_count == 0) line = place.line;
    places[place_count++] = place;
    return *this;
  }
};

// A finding about the launch in progress.
__attribute__((format(printf, 2, 3))) Finding found(Kind kind, const char* format, ...);

// Ends the launch, from whichever fiber. No destructor on the way is run.
[[noreturn]] void stop(const Finding& finding);

// Lets the launch go on, and reports this at its end unless it also has an outright race.
void defer(const Finding& finding);
bool has_deferred();

}  // namespace emulator
