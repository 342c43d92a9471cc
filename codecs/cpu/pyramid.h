// The archive mode's work on one brick, on the calling thread.
#pragma once

#include "../common/pyramid.h"

namespace gpuzarr {

enum BrickStage : u32 {
  kSurvey,  // values to codes and classes; sets the range, the first code and the roughness
  kSplit,   // codes to residuals and patches, by the passes that the caller has planned
  kJoin,    // residuals, classes and patches to values
};

// The widest instructions that the loops may use.
enum class Vectors { kBaseline, kAvx2, kAvx512 };

// The plan is of floats, the brick is valid from kSplit on, and `layers` has room for its Layers.
void work_on_brick(BrickStage stage, const Plan& plan, const View& view, Brick& brick, i32* layers,
                   Vectors vectors);

}  // namespace gpuzarr
