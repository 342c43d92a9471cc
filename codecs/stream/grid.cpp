#include "grid.h"

#include <algorithm>
#include <cmath>

#include "step.h"

namespace gpuzarr {
namespace {

void set(double (&field)[2], double low, double high) { field[0] = low, field[1] = high; }

// The inverse of a smaller step would overflow, or leave no room for the codes.
double least_plain_step(const ArrayType& type) {
  return type.part_size == 8 ? 0x1p-1000 : 0x1p-100;
}

// Sets the plan's three intervals. From farther than `margin(value)`, nothing decodes to that
// value.
//
// `clear` is a stretch that is on the grid and far from every special value. Values in it are
// encoded faster, to the same bytes. So it lies where most are likely to: around zero, or just
// inside the limits.
template <class Margin>
void set_intervals(Plan& plan, const Header& header, double reach, Margin margin) {
  const auto above = [&](double x) { return std::nextafter(x + margin(x), HUGE_VAL); };
  const auto below = [&](double x) { return std::nextafter(x - margin(x), -HUGE_VAL); };
  const std::optional<Interval>& limits = header.limits;
  // These are the pipeline's limits for a field that is valid from zero up.
  const bool are_negatives = limits && limits->low == -HUGE_VAL && limits->high == 0;
  double low = -reach, high = reach, centre = 0;
  if (limits && !(limits->low < 0 && 0 < limits->high) && !are_negatives) {
    centre =
        limits->low >= 0 ? limits->low + margin(limits->low) : limits->high - margin(limits->high);
  }
  for (const double value : header.keep) {
    if (value > centre) high = std::min(high, below(value));
    else low = std::max(low, above(value));
  }
  if (limits) {
    // Rounding outwards and inwards keeps the promise whether a user compares with the limits as
    // given, or as NumPy does, with them rounded to the array's type.
    const FloatFormat stored = header.type->stored;
    const double least = round_up(limits->low, stored), most = round_down(limits->high, stored);
    set(plan.guarded, round_down(limits->low, stored), round_up(limits->high, stored));
    set(plan.allowed, least, most);
    // No positive value decodes to a negative one, so a limit of zero needs no margin.
    if (least > -HUGE_VAL) low = std::max(low, least == 0 ? least : above(least));
    if (are_negatives) low = std::max(low, 0.0);
    else if (most < HUGE_VAL) high = std::min(high, below(most));
  }
  set(plan.clear, round_up(low, header.type->working()), round_down(high, header.type->working()));
}

void set_absolute_grid(Plan& plan, const Header& header) {
  const ArrayType& type = *header.type;
  plan.bound = working_bound(header.bound, type);
  plan.prescale = header.step < least_plain_step(type) ? 0x1p64 : 1;
  plan.inverse = round_nearest(1 / (header.step * plan.prescale), type.working());
  const double served_steps = type.part_size == 8 ? 0x1p51 : 0x1p22;
  const double reach = std::min(header.step * served_steps * kStepShrink, largest(type.stored));
  set_intervals(plan, header, reach, [&](double) { return 2 * plan.bound; });
}

// Puts the seam where a grid of every `ranks`th value gets as coarse as the floor's.
void set_floor_grid(Plan& plan, const ArrayType& type, double floor, u64 ranks) {
  const double step = grid_step(floor, type);
  if (step < least_plain_step(type)) return;
  const int fraction_bits = type.stored.digits - 1, exponent_bias = type.stored.overflow - 1;
  const int last_power = std::ilogb(step) + (type.part_size == 8 ? 49 : 20);
  int power = std::ilogb(step) - 1;
  while (power < last_power && std::ldexp(double(ranks), power - fraction_bits) < step) ++power;
  if (power + exponent_bias < 1) return;
  const u64 seam_size = u64(power + exponent_bias) << fraction_bits;
  const u64 largest_size = (u64(type.stored.overflow + exponent_bias) << fraction_bits) - 1;
  plan.seam_steps = std::min(divide_up(seam_size, ranks), largest_size / ranks);
  const double seam = value_of_rank(i64(plan.seam_steps * ranks), type.stored);
  // The quotient may have been rounded down onto a whole number, which the fused product shows.
  const double code = std::ceil(seam / step);
  plan.seam_code = u64(code) + (std::fma(code, step, -seam) < 0);
  plan.floor_step = step;
  plan.floor_inverse = round_nearest(1 / step, type.working());
}

void set_pointwise_grid(Plan& plan, const Header& header) {
  const ArrayType& type = *header.type;
  plan.bound = working_bound(header.floor, type);
  plan.inverse = round_nearest(1 / header.step, type.working());
  const double share = std::min(2 * header.bound / (1 - header.bound), 0x1p60);
  set_intervals(plan, header, largest(type.stored),
                [&](double value) { return std::max(std::fabs(value) * share, 2 * plan.bound); });
  set_floor_grid(plan, type, header.floor, u64(header.step));
}

}  // namespace

Plan make_plan(const Header& header) {
  Plan plan{};
  std::copy_n(header.view().begin(), 4, plan.extent);
  std::copy_n(header.tile_counts().begin(), 3, plan.tiles);
  std::copy_n(header.tiling.tile_shape.begin(), 3, plan.tile_shape);
  plan.tile_count = header.tile_count();
  plan.element = u32(header.kernel());
  plan.item_size = header.type->part_size;
  plan.is_dense = header.mode == Mode::kDense;
  plan.keep_count = header.keep.size();
  std::copy(header.keep.begin(), header.keep.end(), plan.keep);
  if (header.may_step) plan.stepping = header.type->is_unsigned() ? kUnsignedSteps : kSignedSteps;

  plan.prescale = 1, plan.bound = -1;
  for (auto* interval : {&plan.clear, &plan.guarded, &plan.allowed}) {
    set(*interval, HUGE_VAL, -HUGE_VAL);
  }
  if (header.step == 0) return plan;
  plan.step = header.step;
  if (header.is_pointwise) set_pointwise_grid(plan, header);
  else set_absolute_grid(plan, header);
  if (!header.rounds) plan.bound = std::min(plan.bound, 0.0);
  return plan;
}

}  // namespace gpuzarr
