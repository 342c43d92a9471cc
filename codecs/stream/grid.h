// Turns a header into the Plan that the kernels follow, with the constants of its grid.
#pragma once

#include "../common/plan.h"
#include "header.h"

namespace gpuzarr {

// An archive header's bricks follow the plan of its `dense()`.
Plan make_plan(const Header& header);

}  // namespace gpuzarr
