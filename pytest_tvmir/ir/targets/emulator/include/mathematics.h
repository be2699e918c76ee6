// CUDA's math functions and integer intrinsics. Those that C has too come from the host's libm.
#pragma once

#include "emulator.h"

#define EMULATOR_UNARY(name)               \
  extern "C" double name(double) noexcept; \
  extern "C" float name##f(float) noexcept;
#define EMULATOR_BINARY(name)                      \
  extern "C" double name(double, double) noexcept; \
  extern "C" float name##f(float, float) noexcept;

EMULATOR_UNARY(acos)
EMULATOR_UNARY(acosh)
EMULATOR_UNARY(asin)
EMULATOR_UNARY(asinh)
EMULATOR_UNARY(atan)
EMULATOR_UNARY(atanh)
EMULATOR_UNARY(cbrt)
EMULATOR_UNARY(ceil)
EMULATOR_UNARY(cos)
EMULATOR_UNARY(cosh)
EMULATOR_UNARY(erf)
EMULATOR_UNARY(erfc)
EMULATOR_UNARY(exp)
EMULATOR_UNARY(exp10)
EMULATOR_UNARY(exp2)
EMULATOR_UNARY(expm1)
EMULATOR_UNARY(fabs)
EMULATOR_UNARY(floor)
EMULATOR_UNARY(lgamma)
EMULATOR_UNARY(log)
EMULATOR_UNARY(log10)
EMULATOR_UNARY(log1p)
EMULATOR_UNARY(log2)
EMULATOR_UNARY(nearbyint)
EMULATOR_UNARY(rint)
EMULATOR_UNARY(round)
EMULATOR_UNARY(sin)
EMULATOR_UNARY(sinh)
EMULATOR_UNARY(sqrt)
EMULATOR_UNARY(tan)
EMULATOR_UNARY(tanh)
EMULATOR_UNARY(tgamma)
EMULATOR_UNARY(trunc)
EMULATOR_BINARY(atan2)
EMULATOR_BINARY(copysign)
EMULATOR_BINARY(fdim)
EMULATOR_BINARY(fmax)
EMULATOR_BINARY(fmin)
EMULATOR_BINARY(fmod)
EMULATOR_BINARY(hypot)
EMULATOR_BINARY(nextafter)
EMULATOR_BINARY(pow)
EMULATOR_BINARY(remainder)

extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double ldexp(double, int) noexcept;
extern "C" float ldexpf(float, int) noexcept;

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }

// TVM compiles with --use_fast_math, which makes powf this. A negative base then gives NaN.
inline float __powf(float base, float exponent) { return exp2(exponent * log2(base)); }
#define powf __powf

// The other fast forms differ from the exact ones only in their rounding.
#define __cosf cosf
#define __exp10f exp10f
#define __expf expf
#define __log10f log10f
#define __log2f log2f
#define __logf logf
#define __sinf sinf
#define __tanf tanf
#define __tanhf tanhf
#define __fmaf_rn fmaf
inline float __fdividef(float a, float b) { return a / b; }

template <class A, class B>
auto max(A a, B b) -> decltype(a + b) {
  return a > b || b != b ? a : b;  // Of a number and NaN, CUDA gives the number.
}

template <class A, class B>
auto min(A a, B b) -> decltype(a + b) {
  return a < b || b != b ? a : b;
}

template <class T>
T abs(T x) {
  return x <= 0 ? 0 - x : x;
}

inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }

namespace emulator {

template <class To, class From>
EMULATOR_UNCHECKED To same_bits(From value) {
  To result;
  __builtin_memcpy(&result, &value, sizeof result);
  return result;
}

}  // namespace emulator

#define __int_as_float emulator::same_bits<float, int>
#define __uint_as_float emulator::same_bits<float, unsigned>
#define __float_as_int emulator::same_bits<int, float>
#define __float_as_uint emulator::same_bits<unsigned, float>
#define __longlong_as_double emulator::same_bits<double, long long>
#define __double_as_longlong emulator::same_bits<long long, double>
