// Directed rounding to a narrower float, and the one product that has to be rounded exactly.
#pragma once

#include "../common/scalars.h"

namespace gpuzarr {

struct FloatFormat {
  int digits;          // significant bits
  int least_exponent;  // that of the least denormal
  int overflow;        // the exponent of the least power of two that is too large
};

constexpr FloatFormat kFloat16{11, -24, 16}, kBFloat16{8, -133, 128};
constexpr FloatFormat kFloat32{24, -149, 128}, kFloat64{53, -1074, 1024};

double largest(FloatFormat format);
double round_down(double value, FloatFormat format);
double round_up(double value, FloatFormat format);
double round_nearest(double value, FloatFormat format);

// The finite float that lies `rank` representable values above +0, with -1 for -0.
double value_of_rank(i64 rank, FloatFormat format);

// The greatest double that is not above share * (most - least) in exact arithmetic. All three are
// finite, the share is not negative, and least <= most.
double share_of_range(double share, double least, double most);

}  // namespace gpuzarr
