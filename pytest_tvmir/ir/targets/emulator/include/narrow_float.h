// What half and bfloat16 have in common. Each operation is done in float and rounded once.
#pragma once

#include "emulator.h"
#include "mathematics.h"

namespace emulator {

template <int kExponentBits>
struct NarrowFloat {
  uint16_t bits;

  NarrowFloat() = default;
  template <class T>
  EMULATOR_UNCHECKED NarrowFloat(T value) : bits(narrow(double(value), kExponentBits)) {}
  operator float() const { return widen(bits, kExponentBits); }

  // g++ does not report the accesses of a trivial copy into or out of a call.
  NarrowFloat(const NarrowFloat& other) : bits(other.bits) {}
  void operator=(const NarrowFloat& other) { bits = other.bits; }

  NarrowFloat operator-() const { return -float(*this); }
  NarrowFloat operator+(const NarrowFloat& other) const { return float(*this) + float(other); }
  NarrowFloat operator-(const NarrowFloat& other) const { return float(*this) - float(other); }
  NarrowFloat operator*(const NarrowFloat& other) const { return float(*this) * float(other); }
  NarrowFloat operator/(const NarrowFloat& other) const { return float(*this) / float(other); }
};

}  // namespace emulator

#define EMULATOR_NARROW_UNARY(name, in_float)                                \
  template <int kBits>                                                       \
  emulator::NarrowFloat<kBits> name(const emulator::NarrowFloat<kBits>& x) { \
    return in_float(x);                                                      \
  }

// TVM's source defines the functions that CUDA lacks, such as hpow and herf.
EMULATOR_NARROW_UNARY(__habs, fabsf)
EMULATOR_NARROW_UNARY(hceil, ceilf)
EMULATOR_NARROW_UNARY(hcos, cosf)
EMULATOR_NARROW_UNARY(hexp, expf)
EMULATOR_NARROW_UNARY(hexp10, exp10f)
EMULATOR_NARROW_UNARY(hexp2, exp2f)
EMULATOR_NARROW_UNARY(hfloor, floorf)
EMULATOR_NARROW_UNARY(hlog, logf)
EMULATOR_NARROW_UNARY(hlog10, log10f)
EMULATOR_NARROW_UNARY(hlog2, log2f)
EMULATOR_NARROW_UNARY(hrint, rintf)
EMULATOR_NARROW_UNARY(hrsqrt, rsqrtf)
EMULATOR_NARROW_UNARY(hsin, sinf)
EMULATOR_NARROW_UNARY(hsqrt, sqrtf)
EMULATOR_NARROW_UNARY(htanh, tanhf)
EMULATOR_NARROW_UNARY(htrunc, truncf)

inline bool __heq(float a, float b) { return a == b; }
inline bool __hge(float a, float b) { return a >= b; }
inline bool __hgt(float a, float b) { return a > b; }
inline bool __hle(float a, float b) { return a <= b; }
inline bool __hlt(float a, float b) { return a < b; }
inline bool __hisnan(float x) { return x != x; }

template <class T>
T __hmax(T a, T b) {
  return fmaxf(a, b);
}

template <class T>
T __hmin(T a, T b) {
  return fminf(a, b);
}

template <class T>
T __hfma(T a, T b, T c) {
  return fma(a, b, c);
}
