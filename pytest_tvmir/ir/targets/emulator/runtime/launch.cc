// Runs a grid, block after block, and keeps the finding that stopped it.
#include "launch.h"

#include <setjmp.h>
#include <tvm/ffi/c_api.h>

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <optional>

#include "block.h"
#include "buffers.h"
#include "deadline.h"
#include "finding.h"

namespace emulator {
namespace {

constexpr int64_t kUsualSharedBytes = 48 << 10;

const Launch* active_launch;
jmp_buf end_of_launch;
std::optional<Finding> deferred;
std::optional<Finding> unreported;

void require_at_most(const char* what, int64_t value, int64_t limit) {
  if (value < 0 || value > limit) {
    stop(found(Kind::kLaunchLimit, "%s is %" PRId64 ", and the limit is %" PRId64, what, value,
               limit));
  }
}

void check_limits(const Launch& launch) {
  require_at_most("gridDim.x", launch.grid[0], INT32_MAX);
  require_at_most("gridDim.y", launch.grid[1], 65535);
  require_at_most("gridDim.z", launch.grid[2], 65535);
  require_at_most("blockDim.x", launch.block[0], 1024);
  require_at_most("blockDim.y", launch.block[1], 1024);
  require_at_most("blockDim.z", launch.block[2], 64);
  require_at_most("the number of threads in a block", count(block_size()), 1024);
  require_at_most("the number of threads under __launch_bounds__", count(block_size()),
                  launch.max_threads);
  require_at_most("static shared memory in bytes", launch.static_shared_bytes, kUsualSharedBytes);
  // TVM's launcher asks the device for more only if the dynamic part alone is that large.
  const bool asks_for_more = launch.dynamic_shared_bytes >= kUsualSharedBytes;
  require_at_most("shared memory in bytes",
                  launch.static_shared_bytes + launch.dynamic_shared_bytes,
                  asks_for_more ? launch.max_shared_bytes : kUsualSharedBytes);
}

void run_grid() {
  check_limits(current_launch());
  add_parameters();
  prepare_threads();
  const uint64_t blocks = count(grid_size());
  for (uint64_t block = 0; block < blocks; ++block) {
    note_progress(block, blocks);
    refill_shared_memory();
    run_block(block);
  }
  if (deferred) stop(*deferred);
}

// TVM launches one block or thread where a dynamic extent is zero.
Index extents(const int64_t (&given)[3]) {
  const auto at_least_one = [](int64_t extent) { return unsigned(extent ? extent : 1); };
  return {at_least_one(given[0]), at_least_one(given[1]), at_least_one(given[2])};
}

}  // namespace

const Launch& current_launch() { return *active_launch; }
Index grid_size() { return extents(active_launch->grid); }
Index block_size() { return extents(active_launch->block); }

Finding found(Kind kind, const char* format, ...) {
  Finding finding{};
  finding.kind = kind;
  finding.source = active_launch->source;
  finding.kernel = active_launch->kernel;
  finding.line = active_launch->line;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(finding.detail, sizeof finding.detail, format, arguments);
  va_end(arguments);
  return finding;
}

void stop(const Finding& finding) {
  // After a deferred race the values are not a GPU's, so other faults may only follow from it.
  unreported = deferred && finding.kind != Kind::kRace ? *deferred : finding;
  _longjmp(end_of_launch, 1);
}

void defer(const Finding& finding) { deferred = finding; }
bool has_deferred() { return deferred.has_value(); }

void inline_ptx() { stop(found(Kind::kCannotEmulate, "it uses inline PTX").by(here())); }

int launch(const Launch& launch) {
  active_launch = &launch;
  deferred.reset();
  if (_setjmp(end_of_launch) == 0) {
    run_grid();
    drop_buffers();
    return 0;
  }
  abandon_threads();
  drop_buffers();
  TVMFFIErrorSetRaisedFromCStr("RuntimeError", "the CUDA emulator stopped a kernel");
  return -1;
}

extern "C" __attribute__((visibility("default"))) bool emulator_take_finding(Finding* finding) {
  if (!unreported) return false;
  *finding = *unreported;
  unreported.reset();
  return true;
}

}  // namespace emulator
