#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "finding.h"

namespace emulator {

Span map_pages(size_t bytes) {
  if (bytes > PTRDIFF_MAX) return {};
  void* mapping = mmap(nullptr, bytes + 2 * kMargin, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return {};
  const Span span{static_cast<char*>(mapping) + kMargin, bytes};
  if (mprotect(span.begin, bytes, PROT_READ | PROT_WRITE) == 0) return span;
  unmap_pages(span);
  return {};
}

void unmap_pages(Span span) {
  if (span.begin) munmap(span.begin - kMargin, span.bytes + 2 * kMargin);
}

Span map_pages_or_stop(size_t bytes) {
  // The system would grant more, and kill the process once it was used.
  static const size_t most_bytes = size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 4;
  const Span span = bytes <= most_bytes ? map_pages(bytes) : Span{};
  if (!span.begin) {
    stop(found(Kind::kCannotEmulate, "the input is too large to emulate in this machine's memory"));
  }
  return span;
}

}  // namespace emulator
