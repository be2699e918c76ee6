// CUDA's vector types. They copy lane by lane, because g++ does not report the accesses of a
// trivial copy into or out of a call.
#pragma once

#include "emulator.h"

namespace emulator {

template <class T>
struct alignas(2 * sizeof(T)) Vector2 {
  T x, y;
  Vector2() = default;
  Vector2(T x, T y) : x(x), y(y) {}
  Vector2(const Vector2& other) : x(other.x), y(other.y) {}
  void operator=(const Vector2& other) {
    x = other.x;
    y = other.y;
  }
};

template <class T>
struct Vector3 {
  T x, y, z;
  Vector3() = default;
  Vector3(T x, T y, T z) : x(x), y(y), z(z) {}
  Vector3(const Vector3& other) : x(other.x), y(other.y), z(other.z) {}
  void operator=(const Vector3& other) {
    x = other.x;
    y = other.y;
    z = other.z;
  }
};

template <class T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Vector4 {
  T x, y, z, w;
  Vector4() = default;
  Vector4(T x, T y, T z, T w) : x(x), y(y), z(z), w(w) {}
  Vector4(const Vector4& other) : x(other.x), y(other.y), z(other.z), w(other.w) {}
  void operator=(const Vector4& other) {
    x = other.x;
    y = other.y;
    z = other.z;
    w = other.w;
  }
};

}  // namespace emulator

// As an alias, make_float4 costs nothing to compile until a kernel uses it.
#define EMULATOR_VECTORS(name, type)       \
  using name##2 = emulator::Vector2<type>; \
  using name##3 = emulator::Vector3<type>; \
  using name##4 = emulator::Vector4<type>; \
  using make_##name##2 = name##2;          \
  using make_##name##3 = name##3;          \
  using make_##name##4 = name##4;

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
