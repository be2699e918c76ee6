// CUDA's vector types. They are assigned lane by lane, because g++ does not report the store of
// a trivial struct that a call returns.
#pragma once

#include "emulator.h"

namespace emulator {

template <class T>
struct alignas(2 * sizeof(T)) Vector2 {
  T x, y;
  void operator=(const Vector2& other) {
    x = other.x;
    y = other.y;
  }
};

template <class T>
struct Vector3 {
  T x, y, z;
  void operator=(const Vector3& other) {
    x = other.x;
    y = other.y;
    z = other.z;
  }
};

template <class T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Vector4 {
  T x, y, z, w;
  void operator=(const Vector4& other) {
    x = other.x;
    y = other.y;
    z = other.z;
    w = other.w;
  }
};

}  // namespace emulator

// As a template, make_float4 costs little to compile until a kernel uses it.
#define EMULATOR_VECTORS(name, type)                                    \
  using name##2 = emulator::Vector2<type>;                              \
  using name##3 = emulator::Vector3<type>;                              \
  using name##4 = emulator::Vector4<type>;                              \
  template <class T = type>                                             \
  emulator::Vector2<T> make_##name##2(type x, type y) {                 \
    return {x, y};                                                      \
  }                                                                     \
  template <class T = type>                                             \
  emulator::Vector3<T> make_##name##3(type x, type y, type z) {         \
    return {x, y, z};                                                   \
  }                                                                     \
  template <class T = type>                                             \
  emulator::Vector4<T> make_##name##4(type x, type y, type z, type w) { \
    return {x, y, z, w};                                                \
  }

EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(long, long)
EMULATOR_VECTORS(ulong, unsigned long)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)
