// Barriers, shuffles and votes.
#pragma once

#include "emulator.h"

inline void __syncthreads() { emulator::barrier(false); }
inline int __syncthreads_count(int predicate) { return emulator::barrier(predicate); }
inline int __syncthreads_or(int predicate) { return emulator::barrier(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return emulator::barrier(!predicate) == 0; }

inline void __syncwarp(unsigned mask = ~0u) {
  emulator::warp_call(emulator::WarpOperation::kSync, mask, 0, 0, 32);
}

inline unsigned __activemask() {
  return emulator::warp_call(emulator::WarpOperation::kActiveMask, 0, 0, 0, 32);
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator::warp_call(emulator::WarpOperation::kBallot, mask, predicate != 0, 0, 32);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }

#define EMULATOR_SHUFFLE(name, operation)                                                       \
  template <class T>                                                                            \
  EMULATOR_UNCHECKED T name(unsigned mask, T value, int operand, int width = 32) {              \
    static_assert(sizeof value <= sizeof(uint64_t), "a shuffle moves at most 8 bytes");         \
    uint64_t bits = 0;                                                                          \
    __builtin_memcpy(&bits, &value, sizeof value);                                              \
    bits = emulator::warp_call(emulator::WarpOperation::operation, mask, bits, operand, width); \
    __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);                          \
    return value;                                                                               \
  }

EMULATOR_SHUFFLE(__shfl_sync, kShuffle)
EMULATOR_SHUFFLE(__shfl_up_sync, kUp)
EMULATOR_SHUFFLE(__shfl_down_sync, kDown)
EMULATOR_SHUFFLE(__shfl_xor_sync, kXor)
