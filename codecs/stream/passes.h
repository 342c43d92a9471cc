// Plans the order and the steps of a brick's passes from what the kernels have measured. It works
// in integers, and so gives the same plan for every device.
#pragma once

#include "../common/pyramid.h"

namespace gpuzarr {

// Readies a brick for its split, after its survey.
void plan_passes(Brick& brick);

}  // namespace gpuzarr
