#include "buffers.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "launch.h"

namespace emulator {
namespace {

constexpr size_t kMaxLocalBytes = 512 << 10;
constexpr size_t kLocalAlignment = 64;
constexpr int kDynamicSharedLine = 0;  // All such declarations name the same memory.
constexpr size_t kSites = 1024;

std::deque<Buffer> buffers;
std::vector<Buffer*> declared_on_line;
Buffer* last_used_at_site[kSites];  // Saves the search: a site nearly always has one buffer.

Buffer& declared(int line, const char* name, Space space, size_t bytes) {
  if (declared_on_line.size() <= size_t(line)) declared_on_line.resize(line + 1);
  if (!declared_on_line[line]) {
    const size_t stride =
        space == Space::kLocal ? (bytes / kLocalAlignment + 1) * kLocalAlignment : 0;
    const Span memory = map_pages_or_stop(stride ? stride * count(block_size()) : bytes);
    if (space == Space::kShared) std::memset(memory.begin, kJunk, bytes);
    declared_on_line[line] = &buffers.emplace_back(Buffer{name, space, memory, bytes, stride, {}});
  }
  return *declared_on_line[line];
}

// Null for an address that is too far from every buffer to say which was meant.
const Buffer* nearest_buffer(const void* address) {
  const Buffer* nearest = nullptr;
  size_t least = kMargin;
  for (const Buffer& buffer : buffers) {
    const size_t offset = buffer.offset_of(address);
    const size_t distance =
        ptrdiff_t(offset) < 0 ? -offset : offset - std::min(offset, buffer.bytes);
    if (distance < least) {
      nearest = &buffer;
      least = distance;
    }
  }
  return nearest;
}

[[noreturn]] void stop_out_of_bounds(const void* address, size_t bytes, Action action) {
  const Buffer* buffer = nearest_buffer(address);
  Finding finding =
      buffer
          ? found(Kind::kOutOfBounds, "%zu-byte %s at byte %td of a buffer of %zu bytes", bytes,
                  noun(action), buffer->offset_of(address), buffer->bytes)
                .in(buffer->name)
          : found(Kind::kOutOfBounds, "%zu-byte %s far outside every buffer", bytes, noun(action));
  stop(finding.by(here()));
}

// Such as a table that a hand-written device function keeps.
bool is_in_the_kernels_library(const void* address, const void* site) {
  Dl_info data, code;
  return dladdr(address, &data) && dladdr(site, &code) && data.dli_fbase == code.dli_fbase;
}

Buffer* buffer_holding(const void* address, size_t bytes) {
  for (Buffer& buffer : buffers) {
    if (buffer.holds(address, bytes)) return &buffer;
  }
  return nullptr;
}

}  // namespace

void add_parameters() {
  const Launch& launch = current_launch();
  for (int place = 0; place < launch.parameter_count; ++place) {
    const char* name = launch.buffer_names[place];
    if (!name) continue;
    const Span memory = device_memory_at(launch.arguments[place].pointer);
    buffers.push_back({name, Space::kGlobal, memory, memory.bytes, 0, {}});
  }
}

void refill_shared_memory() {
  for (Buffer& buffer : buffers) {
    if (buffer.space == Space::kShared) std::memset(buffer.memory.begin, kJunk, buffer.bytes);
  }
}

void drop_buffers() {
  for (Buffer& buffer : buffers) {
    if (buffer.space != Space::kGlobal) unmap_pages(buffer.memory);
    unmap_pages(buffer.history.cells);
  }
  buffers.clear();
  declared_on_line.clear();
  std::fill_n(last_used_at_site, kSites, nullptr);
}

void* local_array(int line, const char* name, size_t bytes) {
  if (bytes > kMaxLocalBytes) {
    stop(found(Kind::kLaunchLimit, "local memory in bytes is %zu, and the limit is %zu", bytes,
               kMaxLocalBytes)
             .in(name)
             .by(here()));
  }
  return std::memset(declared(line, name, Space::kLocal, bytes).begin(), kJunk, bytes);
}

void* shared_array(int line, const char* name, size_t bytes) {
  return declared(line, name, Space::kShared, bytes).begin();
}

void* dynamic_shared_array(const char* name) {
  return shared_array(kDynamicSharedLine, name, current_launch().dynamic_shared_bytes);
}

void check_alignment(const void* address, size_t alignment) {
  if ((reinterpret_cast<uintptr_t>(address) & (alignment - 1)) == 0) return;
  const Buffer* buffer = nearest_buffer(address);
  if (!buffer) return;  // A variable of the thread, or an access that is out of bounds anyway.
  stop(found(Kind::kMisaligned, "an access at byte %td needs an alignment of %zu bytes",
             buffer->offset_of(address), alignment)
           .in(buffer->name)
           .by(here()));
}

void check_access(void* address, size_t bytes, Action action, const void* site) {
  if (!running || running->fiber->has_on_stack(address)) return;
  settle_write();
  Buffer*& buffer = last_used_at_site[reinterpret_cast<uintptr_t>(site) % kSites];
  if (!buffer || !buffer->holds(address, bytes)) buffer = buffer_holding(address, bytes);
  if (!buffer) {
    if (is_in_the_kernels_library(address, site)) return;
    stop_out_of_bounds(address, bytes, action);
  }
  if (buffer->space != Space::kLocal) check_races(*buffer, address, bytes, action);
}

void check_atomic(void* address, size_t bytes) {
  check_alignment(address, bytes);
  check_access(address, bytes, Action::kAtomic, __builtin_return_address(0));
}

}  // namespace emulator
