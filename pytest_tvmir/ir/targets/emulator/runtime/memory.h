// Memory with unmapped space on both sides, so that an overrun cannot land in another buffer.
#pragma once

#include <cstddef>

namespace emulator {

constexpr size_t kMargin = size_t{64} << 20;
constexpr unsigned char kJunk = 0x7f;  // Huge or NaN in every type.

struct Span {
  char* begin = nullptr;
  size_t bytes = 0;

  bool reaches(const void* address) const { return begin <= address && address <= begin + bytes; }
};

// Zeroed pages, or a span that begins at null if there is no room.
Span map_pages(size_t bytes);
void unmap_pages(Span span);

// As map_pages, but stops the launch in progress if there is no room.
Span map_pages_or_stop(size_t bytes);

// The tensor or allocation of the device that holds an address. It is empty if there is none.
Span device_memory_at(void* address);

}  // namespace emulator
