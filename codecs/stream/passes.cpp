#include "passes.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "bricks.h"

namespace gpuzarr {
namespace {

// Roughness rises by 64 each time that the usual miss doubles, and is this for a miss of one step.
constexpr i32 kOneStep = 7 * 64;

// Sets the axis of each pass, and returns their roughness. The smoothest come first, and so have
// most points.
std::vector<i32> order_passes(Brick& brick) {
  std::vector<std::tuple<i32, u32, Axis>> passes;
  for (const Axis axis : {kZ, kY, kX}) {
    i32 roughness = 0;
    for (u32 level = 0; level < halvings(brick.extent[axis]); ++level) {
      roughness = std::max(roughness, i32(brick.roughness[axis][level]));
      passes.emplace_back(roughness, level, axis);
    }
  }
  std::sort(passes.begin(), passes.end());
  std::vector<i32> ordered;
  for (const auto& [roughness, level, axis] : passes) {
    brick.axis[ordered.size()] = axis;
    ordered.push_back(roughness);
  }
  return ordered;
}

// Coarse passes take finer steps, down to half, if that lets later passes miss less often.
void choose_steps(Brick& brick, i32 least_roughness) {
  const u32 rank = (brick.extent[kZ] > 1) + (brick.extent[kY] > 1) + (brick.extent[kX] > 1);
  const u32 slope = u32(std::clamp((kOneStep - 128 - least_roughness) / 4, 0, 56));
  for (u32 i = 0; i < brick.passes; ++i) {
    brick.step[i] = kWidestStep * 256 / std::min(256 + slope * i / rank, 512u) | 1;
  }
}

// A part of its own fits a pass better, but costs some hundred bytes.
u32 own_passes(const Brick& brick, const std::vector<i32>& roughness) {
  Lattice lattice(brick);
  for (u32 i = 0; i < brick.passes; ++i) {
    const u32 before = lattice.shape.volume();
    lattice.halve(brick.axis[i]);
    const u32 least_points = roughness[i] > kOneStep - 5 * 64 ? 1 << 14 : 1 << 17;
    if (before - lattice.shape.volume() < least_points) return i;
  }
  return brick.passes;
}

}  // namespace

void plan_passes(Brick& brick) {
  if (brick.least > brick.most) brick.least = brick.most = 0;  // no value has a code
  if (brick.first < brick.least) brick.first = i32((i64(brick.least) + brick.most) >> 1);
  const std::vector<i32> roughness = order_passes(brick);
  if (brick.passes) choose_steps(brick, roughness.front());
  brick.own = own_passes(brick, roughness);
}

}  // namespace gpuzarr
