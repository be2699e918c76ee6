// Atomic functions. One thread runs at a time, so they differ from plain accesses only in what
// counts as a race.
#pragma once

#include "emulator.h"

// Defines a function that stores `result`, and returns what was there.
#define EMULATOR_ATOMIC(name, result)                    \
  template <class T, class Operand>                      \
  EMULATOR_UNCHECKED T name(T* address, Operand given) { \
    const T value = T(given);                            \
    T old;                                               \
    emulator::check_atomic(address, sizeof(T));          \
    emulator::copy_unchecked(&old, address);             \
    const T updated = (result);                          \
    emulator::copy_unchecked(address, &updated);         \
    return old;                                          \
  }

namespace emulator {

// The assignment of a half would report a plain access.
template <class T>
EMULATOR_UNCHECKED void copy_unchecked(T* to, const T* from) {
  __builtin_memcpy(static_cast<void*>(to), from, sizeof(T));
}

}  // namespace emulator

EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicMin, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, value > old ? value : old)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
EMULATOR_ATOMIC(atomicAnd, (old & value))
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicXor, old ^ value)

template <class T, class Expected, class Operand>
EMULATOR_UNCHECKED T atomicCAS(T* address, Expected expected, Operand value) {
  emulator::check_atomic(address, sizeof(T));
  const T old = *address;
  if (old == T(expected)) *address = T(value);
  return old;
}
