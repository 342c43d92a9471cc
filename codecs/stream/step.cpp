#include "step.h"

#include <algorithm>
#include <cmath>

namespace gpuzarr {

double working_bound(double abs_error, const ArrayType& type) {
  return round_down(std::min(abs_error, type.part_size == 8 ? 0x1p1020 : 0x1p124), type.working());
}

double grid_step(double abs_error, const ArrayType& type) {
  const double bound = working_bound(abs_error, type);
  int exponent;
  // Arithmetic with a power of two is exact, and needs no room.
  if (std::frexp(bound, &exponent) == 0.5) return 2 * bound;
  return round_down(2 * bound * kStepShrink, type.working());
}

double pointwise_step(double pointwise_error, double floor, const ArrayType& type) {
  const u64 reach = u64(std::ldexp(pointwise_error, type.stored.digits - 1));
  if (reach == 0) return floor > 0 ? 1 : 0;
  // A power of two keeps round numbers as they are, and costs next to nothing if it is large.
  const bool is_round = reach >= 16 && (reach & (reach - 1)) == 0;
  return double(2 * reach + !is_round);
}

}  // namespace gpuzarr
