// Conversions of 16-bit floats, for which not every g++ has a type.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "emulator.h"

namespace emulator {
namespace {

constexpr uint16_t kSignBit = 0x8000;
constexpr uint16_t kNan = 0x7fff;

struct Format {
  int fraction_bits;
  int least_exponent;  // That of the smallest normal number.
  int infinity;

  explicit Format(int exponent_bits)
      : fraction_bits(15 - exponent_bits),
        least_exponent(2 - (1 << (exponent_bits - 1))),
        infinity(((1 << exponent_bits) - 1) << fraction_bits) {}
};

// Much quicker than std::ldexp.
double power_of_two(int exponent) {
  const uint64_t bits = uint64_t(exponent + 1023) << 52;
  double power;
  std::memcpy(&power, &bits, sizeof power);
  return power;
}

}  // namespace

uint16_t narrow(double value, int exponent_bits) {
  if (std::isnan(value)) return kNan;
  const Format format(exponent_bits);
  const uint16_t sign = std::signbit(value) ? kSignBit : 0;
  if (value == 0) return sign;
  if (std::isinf(value)) return sign | format.infinity;
  const int exponent = std::max(std::ilogb(value), format.least_exponent);
  // Rounds to even. The leading one, and any carry, add themselves to the exponent's field.
  const int digits = std::lrint(std::fabs(value) * power_of_two(format.fraction_bits - exponent));
  const int magnitude = ((exponent - format.least_exponent) << format.fraction_bits) + digits;
  return sign | std::min(magnitude, format.infinity);
}

float widen(uint16_t bits, int exponent_bits) {
  const Format format(exponent_bits);
  const int magnitude = bits & ~kSignBit;
  if (magnitude > format.infinity) return NAN;
  const int steps_up = std::max((magnitude >> format.fraction_bits) - 1, 0);
  const int digits = magnitude - (steps_up << format.fraction_bits);
  const float value =
      magnitude == format.infinity
          ? INFINITY
          : digits * power_of_two(format.least_exponent + steps_up - format.fraction_bits);
  return bits & kSignBit ? -value : value;
}

}  // namespace emulator
