// The step of the fixed grid that a bound gives.
#pragma once

#include "types.h"

namespace gpuzarr {

// A step this much under twice the bound leaves room for rounding, so that few values need a
// patch. It costs 0.006 bits a value.
constexpr double kStepShrink = 255.0 / 256;

// Never above the user's bound, and small enough that the step's inverse is a normal number.
double working_bound(double abs_error, const ArrayType& type);

// The distance between grid points, or 0 if the bound is below every float.
double grid_step(double abs_error, const ArrayType& type);

// The same for a pointwise bound, in representable values. It is 0 if not even one may be skipped,
// except with a floor, whose finest grid has every value above the seam.
double pointwise_step(double pointwise_error, double floor, const ArrayType& type);

}  // namespace gpuzarr
