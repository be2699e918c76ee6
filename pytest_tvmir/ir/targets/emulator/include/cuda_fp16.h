// float16.
#pragma once

#include "narrow_float.h"
#include "vectors.h"

using __half = emulator::NarrowFloat<5>;
using __half2 = emulator::Vector2<__half>;
using half = __half;
using half2 = __half2;

inline half2 make_half2(half x, half y) { return {x, y}; }
inline float __half2float(half x) { return x; }
inline half __float2half(float x) { return x; }
inline half __float2half_rn(float x) { return x; }
