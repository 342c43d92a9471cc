#include "rounding.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gpuzarr {
namespace {

int exponent_of(double value) {
  int exponent;
  std::frexp(value, &exponent);
  return exponent;
}

// Rounds as if exponents had no upper limit.
template <class ToInteger>
double rounded(double value, FloatFormat format, ToInteger to_integer) {
  if (format.digits == kFloat64.digits || !std::isfinite(value)) return value;
  const double too_large = std::ldexp(1.0, format.overflow);
  value = std::clamp(value, -too_large, too_large);
  const int exponent = std::max(exponent_of(value) - format.digits, format.least_exponent);
  return std::ldexp(to_integer(std::ldexp(value, -exponent)) + 0.0, exponent);
}

// A sum of products of doubles, with no rounding: one counter for each power of two.
class ExactSum {
 public:
  void add_product(double a, double b) {
    const int place = exponent_of(a) + exponent_of(b) - 2 * kDigits - kLeastPower;
    const int sign = (a < 0) == (b < 0) ? 1 : -1;
    unsigned __int128 product = significand(a);
    product *= significand(b);
    for (int bit = place; product; ++bit, product >>= 1) bits_[bit] += sign * int(product & 1);
  }

  // The sum must not be negative.
  double rounded_down() {
    int top = -1;
    for (int bit = 0; bit + 1 < kBits; ++bit) {
      bits_[bit + 1] += bits_[bit] >> 1;
      if (bits_[bit] &= 1) top = bit;
    }
    if (top + kLeastPower >= kFloat64.overflow) return largest(kFloat64);
    const int last = std::max(top - kDigits + 1, kFloat64.least_exponent - kLeastPower);
    u64 kept = 0;
    for (int bit = top; bit >= last; --bit) kept = 2 * kept + u64(bits_[bit]);
    return std::ldexp(double(kept), last + kLeastPower);
  }

 private:
  static constexpr int kDigits = kFloat64.digits;
  static constexpr int kLeastPower = 2 * (kFloat64.least_exponent - kDigits);
  static constexpr int kBits = 2 * kFloat64.overflow + 4 - kLeastPower;

  static u64 significand(double value) {
    return u64(std::ldexp(std::fabs(value), kDigits - exponent_of(value)));
  }

  std::array<int, kBits> bits_{};
};

}  // namespace

double largest(FloatFormat format) {
  return std::ldexp(1 - std::ldexp(1.0, -format.digits), format.overflow);
}

double round_down(double value, FloatFormat format) {
  const double result = rounded(value, format, [](double x) { return std::floor(x); });
  if (result < -largest(format)) return -HUGE_VAL;
  return value == HUGE_VAL ? result : std::min(result, largest(format));
}

double round_up(double value, FloatFormat format) { return -round_down(-value, format); }

double round_nearest(double value, FloatFormat format) {
  const double result = rounded(value, format, [](double x) { return std::nearbyint(x); });
  return std::fabs(result) <= largest(format) ? result : std::copysign(HUGE_VAL, value);
}

double value_of_rank(i64 rank, FloatFormat format) {
  const u64 bits = u64(rank >= 0 ? rank : ~rank), one = 1ull << (format.digits - 1);
  const int exponent = int(bits / one);
  const u64 significand = bits % one + (exponent ? one : 0);
  const double size =
      std::ldexp(double(significand), format.least_exponent + std::max(exponent - 1, 0));
  return rank >= 0 ? size : -size;
}

double share_of_range(double share, double least, double most) {
  ExactSum sum;
  sum.add_product(share, most);
  sum.add_product(share, -least);
  return sum.rounded_down();
}

}  // namespace gpuzarr
