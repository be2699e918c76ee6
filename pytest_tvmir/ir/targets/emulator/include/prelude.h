// What nvcc knows with no #include, and the helpers that translation.py writes into a kernel.
#pragma once

#include "atomics.h"
#include "emulator.h"
#include "mathematics.h"
#include "synchronization.h"
#include "vectors.h"

#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (emulator::thread_index())
#define blockIdx (emulator::block_index())
#define blockDim (emulator::block_size())
#define gridDim (emulator::grid_size())

#define EMULATOR_ASM(...) emulator::inline_ptx()

constexpr int warpSize = 32;

// Only PTX has a use for the result.
inline size_t __cvta_generic_to_shared(const void*) { emulator::inline_ptx(); }

template <class T>
T __ldg(const T* address) {
  return *address;
}

namespace emulator {

template <class T>
EMULATOR_UNCHECKED T scalar(const Argument& argument) {
  return argument.type == Argument::kFloat ? T(argument.real) : T(argument.integer);
}

template <class T>
T* aligned(const void* address) {
  check_alignment(address, alignof(T));
  return static_cast<T*>(const_cast<void*>(address));
}

// A GPU does not trap on a division. `a / b` is translated to `a / NoTrap() / b`, which binds as
// the original does, whatever the operands are.
struct NoTrap {};

template <class T>
struct Dividend {
  T value;
};

template <class T>
EMULATOR_UNCHECKED Dividend<T> operator/(T value, NoTrap) {
  return {value};
}

template <class T>
constexpr bool kIsInteger = false;
template <>
constexpr bool kIsInteger<int> = true;
template <>
constexpr bool kIsInteger<long> = true;
template <>
constexpr bool kIsInteger<long long> = true;
template <>
constexpr bool kIsInteger<unsigned> = true;
template <>
constexpr bool kIsInteger<unsigned long> = true;
template <>
constexpr bool kIsInteger<unsigned long long> = true;

template <class A, class B>
EMULATOR_UNCHECKED auto operator/(Dividend<A> a, B b) {
  using Result = decltype(a.value / b);
  if constexpr (kIsInteger<Result>) {
    if (b == 0) return Result(-1);
    if (Result(-1) < Result(1) && Result(b) == Result(-1)) return Result(0) - a.value;
  }
  return a.value / b;
}

template <class A, class B>
EMULATOR_UNCHECKED auto operator%(Dividend<A> a, B b) {
  using Result = decltype(a.value % b);
  return b == 0 ? Result(-1) : Result(a.value - a / b * b);
}

}  // namespace emulator
