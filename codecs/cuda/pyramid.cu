// The archive mode's kernels. Each works on one brick, whose record and Layers are in global
// memory, and any number of blocks share out its points. One module serves every type of float.
#include "../common/fine_grid.h"
#include "block.cuh"

namespace gpuzarr {

constexpr u32 kBrickThreads = 128;

template <class Work>
GPUZARR_INLINE void share_out(u32 count, Work work) {
  for (u32 i = blockIdx.x * kBrickThreads + threadIdx.x; i < count;
       i += gridDim.x * kBrickThreads) {
    work(i);
  }
}

// Calls `work(grid, layers, address of the value, its number)` for each value, in the plan's type.
template <class E, class Work>
GPUZARR_INLINE void share_values_of(const Plan& plan, const View& view, const Brick& brick,
                                    i32* memory, Work work) {
  if constexpr (kHasBricks<E>) {
    const FineGrid<E> grid(plan);
    const Triple shape = Lattice(brick).shape;
    const Layers<typename E::Bits> layers(memory, shape.volume());
    share_out(shape.volume(), [&](u32 i) {
      const Triple at = shape.point(i);
      const i64 offset = at.z * view.stride[kZ] + at.y * view.stride[kY] + at.x * view.stride[kX];
      work(E{}, grid, layers, global<typename E::Bits>(view.address + offset), i);
    });
  }
}

template <class Work>
GPUZARR_INLINE void share_values(const Plan& plan, const View& view, const Brick& brick,
                                 i32* memory, Work work) {
  u32 position = 0;
#define GPUZARR_TRY(E) \
  if (plan.element == position++) share_values_of<E>(plan, view, brick, memory, work);
  GPUZARR_ELEMENTS(GPUZARR_TRY)
#undef GPUZARR_TRY
}

// Fills the codes and classes, and widens the brick's range.
extern "C" __global__ void __launch_bounds__(kBrickThreads)
    find_codes(const __grid_constant__ Plan plan, const __grid_constant__ View view, Brick* brick,
               i32* memory) {
  i32 least = ~kHole, most = kHole;
  u32 top_class = 0;
  share_values(
      plan, view, *brick, memory, [&](auto type, auto& grid, auto& layers, auto* value, u32 i) {
        using E = decltype(type);
        const auto bits = *value;
        i32 code = grid.code_of(bits);
        u32 kind = grid.class_of(bits, code);
        for (u32 k = 0; k < u32(plan.keep_count); ++k) {
          if (E::widen(bits) == typename E::Real(plan.keep[k])) code = kHole, kind = kKept + k;
        }
        layers.codes[i] = code, layers.classes[i] = u8(kind), top_class = greater(top_class, kind);
        if (code != kHole) least = lesser(least, code), most = greater(most, code);
      });
  least = butterfly<Min>(least), most = butterfly<Max>(most);
  if (lane() == 0) atomicMin(&brick->least, least), atomicMax(&brick->most, most);
  top_class = butterfly<Max>(top_class);
  if (lane() == 0) atomicMax(&brick->top_class, top_class);
}

// A thread for each axis and level.
extern "C" __global__ void __launch_bounds__(kBrickThreads)
    measure_roughness(Brick* brick, const i32* codes) {
  share_out(3 * kMaxPasses, [&](u32 i) {
    const u32 axis = i / kMaxPasses, level = i % kMaxPasses;
    brick->roughness[axis][level] = roughness_of(*brick, codes, axis, level);
    if (i == 0) brick->first = codes[0];
  });
}

extern "C" __global__ void __launch_bounds__(kBrickThreads)
    start_passes(const Brick* brick, i32* memory) {
  share_out(1, [&](u32) { memory[0] = brick->first, memory[brick->values()] = 0; });
}

// Adds up what each stencil would cost a pass.
extern "C" __global__ void __launch_bounds__(kBrickThreads)
    try_stencils(Brick* brick, const i32* codes, u32 number) {
  const Pass pass(*brick, number);
  share_out(pass.samples(), [&](u32 i) {
    pass.try_stencils(
        codes, i, [&](u32 stencil, u32 cost) { atomicAdd(&brick->costs[number][stencil], cost); });
  });
}

template <bool kEncodes>
GPUZARR_INLINE void run_pass(const Brick& brick, i32* codes, u32 number, u32 stencil) {
  const Pass pass(brick, number);
  i32* const residuals = codes + brick.values();
  share_out(pass.shape.volume(), [&](u32 i) {
    const Triple at = pass.shape.point(i);
    const u32 gap = at.on(pass.axis);
    pass.refine<kEncodes>(codes + pass.code_at(at), residuals + pass.residual_at(at),
                          Reach(gap, pass.known, pass.half_gap),
                          weights_for(stencil, gap, pass.known));
  });
}

extern "C" __global__ void __launch_bounds__(kBrickThreads)
    split_pass(Brick* brick, i32* memory, u32 number) {
  const u32 stencil = cheapest_stencil(brick->costs[number]);
  share_out(1, [&](u32) { brick->stencil[number] = stencil; });
  run_pass<true>(*brick, memory, number, stencil);
}

extern "C" __global__ void __launch_bounds__(kBrickThreads)
    join_pass(const Brick* brick, i32* memory, u32 number) {
  run_pass<false>(*brick, memory, number, brick->stencil[number]);
}

// Checks each value against what it will decode to, and fills the patches.
extern "C" __global__ void __launch_bounds__(kBrickThreads)
    find_patches(const __grid_constant__ Plan plan, const __grid_constant__ View view, Brick* brick,
                 i32* memory) {
  const u8 top = u8(brick->top_class);
  u32 any_patch = 0;
  share_values(plan, view, *brick, memory,
               [&](auto type, auto& grid, auto& layers, auto* value, u32 i) {
                 using E = decltype(type);
                 const u32 kind = layers.classes[i];
                 const auto bits = *value;
                 const auto decoded = grid.with_class(plan, grid.value_of(layers.codes[i]), kind);
                 auto patch = grid.patch_for(bits, decoded, kind);
                 for (u32 k = 0; k < u32(plan.keep_count); ++k) {
                   if (E::widen(decoded) == typename E::Real(plan.keep[k])) patch = bits - decoded;
                 }
                 if (top) layers.classes[i] = swap_top_class(u8(kind), top);
                 layers.patches[i] = patch, any_patch |= patch != 0;
               });
  if (__ballot_sync(kAllLanes, any_patch) && lane() == 0) atomicOr(&brick->has_patches, 1u);
}

extern "C" __global__ void __launch_bounds__(kBrickThreads)
    write_values(const __grid_constant__ Plan plan, const __grid_constant__ View view,
                 const Brick* brick, i32* memory) {
  const u8 top = u8(brick->top_class);
  const bool has_patches = brick->has_patches;
  share_values(plan, view, *brick, memory, [&](auto, auto& grid, auto& layers, auto* value, u32 i) {
    const u32 kind = top ? swap_top_class(layers.classes[i], top) : 0;
    const auto decoded = grid.with_class(plan, grid.value_of(layers.codes[i]), kind);
    *value = decoded + (has_patches ? layers.patches[i] : 0);
  });
}

}  // namespace gpuzarr
