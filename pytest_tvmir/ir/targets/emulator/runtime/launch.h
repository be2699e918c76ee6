// The launch in progress.
#pragma once

#include "emulator.h"

namespace emulator {

const Launch& current_launch();

}  // namespace emulator
