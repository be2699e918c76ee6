// bfloat16. TVM's source defines make_nv_bfloat162 itself.
#pragma once

#include "cuda_fp16.h"

using __nv_bfloat16 = emulator::NarrowFloat<8>;

// TVM's source calls its constructor.
struct __nv_bfloat162 : emulator::Vector2<__nv_bfloat16> {
  __nv_bfloat162() = default;
  __nv_bfloat162(__nv_bfloat16 x, __nv_bfloat16 y) : Vector2{x, y} {}
};

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

inline float __bfloat162float(nv_bfloat16 x) { return x; }
inline nv_bfloat16 __float2bfloat16(float x) { return x; }
inline nv_bfloat16 __float2bfloat16_rn(float x) { return x; }
