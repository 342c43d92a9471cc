// The kernels that work on plain values: their range, their sums, and their codes.
#include "../common/codes.h"
#include "../common/sum.h"
#include "batch.cuh"
#include "quantise.cuh"

namespace gpuzarr {

template <class Element>
GPUZARR_INLINE void find_range_of(const Plan& plan, const View& view, i64* range) {
  if constexpr (Element::kIsFloat) {
    auto least = typename Element::Code(Element::kMagnitude), most = ~least;
    for (u32 number = blockIdx.x; number < plan.tile_count; number += gridDim.x) {
      widen_range<Element>(plan, TileLayout(locate_tile(plan, view, number)), view, least, most);
    }
    least = butterfly<Min>(least);
    most = butterfly<Max>(most);
    if (lane() == 0) atomicMin(range, i64(least)), atomicMax(range + 1, i64(most));
  }
}

// Any number of blocks share out one array. Widens `range` to the ranks of its finite values.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    find_range(const __grid_constant__ Plan plan, const __grid_constant__ View view, i64* range) {
  find_range_of<E>(plan, view, range);
}

// Any number of blocks share out the values. Raises each Measure, from 0.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    add_values(const __grid_constant__ Plan plan, E::Bits* __restrict__ total,
               const E::Bits* __restrict__ other, u32 count, u64* measures) {
  Adder<E> add(plan);
  for (u32 i = blockIdx.x * kTileThreads + threadIdx.x; i < count; i += gridDim.x * kTileThreads) {
    total[i] = add(total[i], other[i]);
  }
  GPUZARR_UNROLL
  for (u32 which = 0; which < kMeasures; ++which) {
    const u64 most = butterfly<Max>(add.measure(which));
    if (lane() == 0 && most) atomicMax(measures + which, most);
  }
}

template <class Element>
GPUZARR_INLINE u32 convert_as(const Plan& plan, typename Element::Bits* values,
                              typename Element::Code* codes, u32 count, u32 limit_bits) {
  u32 left_out = 0;
  if constexpr (Element::kIsFloat && !Element::kIsPointwise) {
    const CodeScale<Element> scale(plan, limit_bits);
    const u32 threads = gridDim.x * kTileThreads;
    for (u32 i = blockIdx.x * kTileThreads + threadIdx.x; i < count; i += threads) {
      if (limit_bits == kToValues) values[i] = scale.value(codes[i]);
      else codes[i] = scale.code(values[i], left_out);
    }
  }
  return left_out;
}

// Any number of blocks share out the values. Fills `codes` or, for kToValues, `values`.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    convert(const __grid_constant__ Plan plan, E::Bits* __restrict__ values,
            E::Code* __restrict__ codes, u32 count, u32 limit_bits, u32* left_out) {
  const u32 own = convert_as<E>(plan, values, codes, count, limit_bits);
  if (__ballot_sync(kAllLanes, own) && lane() == 0) atomicOr(left_out, 1u);
}

}  // namespace gpuzarr
