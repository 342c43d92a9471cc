// Plain loops over the rules in codecs/common, written so that the compiler vectorises them.
#include "pyramid.h"

#include <cstring>
#include <initializer_list>
#include <memory>

#include "../common/fine_grid.h"

#ifdef __clang__
#define GPUZARR_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define GPUZARR_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace gpuzarr {
namespace {

constexpr u32 kRunValues = 1024;

// Refines a box of a pass's points, which share their weights.
template <bool kEncodes, size_t kStride>
void refine_box(const Pass pass, u32 stencil, Triple corner, Triple shape, i32* codes,
                i32* residuals) {
  const Reach reach(corner.on(pass.axis), pass.known, pass.half_gap);
  const Weights weights = weights_for(stencil, corner.on(pass.axis), pass.known);
  const size_t count = shape.x;
  for (u32 z = corner.z; z < corner.z + shape.z; ++z) {
    for (u32 y = corner.y; y < corner.y + shape.y; ++y) {
      i32* const points = codes + pass.code_at({z, y, corner.x});
      i32* const row = residuals + pass.residual_at({z, y, corner.x});
      GPUZARR_INDEPENDENT
      for (size_t i = 0; i < count; ++i)
        pass.refine<kEncodes>(points + i * kStride, row + i, reach, weights);
    }
  }
}

// Only the first two and the last three gaps of a line have weights of their own.
template <bool kEncodes, size_t kStride>
void refine_rows(const Pass& pass, u32 stencil, i32* codes, i32* residuals) {
  for (u32 gap = 0, count; gap < pass.shape.on(pass.axis); gap += count) {
    count = gap == 2 && pass.known > 5 ? pass.known - 5 : 1;
    refine_box<kEncodes, kStride>(pass, stencil, Triple{}.with(pass.axis, gap),
                                  pass.shape.with(pass.axis, count), codes, residuals);
  }
}

template <bool kEncodes>
void run_pass(Brick& brick, u32 number, u32 held, i32* codes, i32* residuals) {
  const Pass pass(brick, number, held);
  if constexpr (kEncodes) {
    u32 costs[kStencils] = {};
    for (u32 i = 0; i < pass.samples(); ++i) {
      pass.try_stencils(codes, i, [&](u32 stencil, u32 cost) { costs[stencil] += cost; });
    }
    brick.stencil[number] = cheapest_stencil(costs);
  }
  if (pass.axis == kX) refine_rows<kEncodes, 2>(pass, brick.stencil[number], codes, residuals);
  else refine_rows<kEncodes, 1>(pass, brick.stencil[number], codes, residuals);
}

// Copies the known points of a pass along the columns to an array of their own, or back.
template <bool kIsBack>
void copy_known(const Pass& pass, i32* __restrict codes, i32* __restrict known) {
  for (u32 z = 0; z < pass.shape.z; ++z) {
    for (u32 y = 0; y < pass.shape.y; ++y, known += pass.known) {
      i32* const row = codes + Triple{z, y, 0}.dot(pass.code_strides);
      for (size_t x = 0, count = pass.known; x < count; ++x) {
        if (kIsBack) row[2 * x] = known[x];
        else known[x] = row[2 * x];
      }
    }
  }
}

// Each pass along the columns hands the coarser ones a copy of its known points, so that no loop
// has a stride over 2.
template <bool kEncodes>
void run_passes(Brick& brick, i32* codes, i32* residuals) {
  std::unique_ptr<i32[]> copies[kMaxPasses];
  u32 held[kMaxPasses + 1] = {};
  i32* arrays[kMaxPasses + 1] = {codes};
  for (u32 i = 0; i < brick.passes; ++i) {
    held[i + 1] = held[i], arrays[i + 1] = arrays[i];
    if (brick.axis[i] != kX) continue;
    const Pass pass(brick, i, held[i]);
    copies[i].reset(new i32[pass.shape.with(kX, pass.known).volume()]);
    held[i + 1] = i + 1, arrays[i + 1] = copies[i].get();
    if (kEncodes) copy_known<false>(pass, arrays[i], arrays[i + 1]);
  }
  arrays[brick.passes][0] = brick.first, residuals[0] = 0;
  for (u32 i = brick.passes; i--;) {
    if (copies[i]) copy_known<true>(Pass(brick, i, held[i]), arrays[i], arrays[i + 1]);
    run_pass<kEncodes>(brick, i, held[i], arrays[i], residuals);
  }
}

// Calls `work(values, number of the first, count)` for short runs of the brick, in C order. The
// values are a copy, which is read from the array before or else written to it afterwards.
template <class Bits, bool kWrites, class Work>
void for_each_run(const View& view, const Brick& brick, Work work) {
  u32 slices = brick.extent[kZ], rows = brick.extent[kY], columns = brick.extent[kX];
  const i64 stride = view.stride[kX];
  if (view.stride[kY] == columns * stride) columns *= rows, rows = 1;
  Bits values[kRunValues];
  const auto move = [&](u8* stored, size_t first, size_t count) {
    if (kWrites) std::memcpy(stored, values + first, count * sizeof(Bits));
    else std::memcpy(values + first, stored, count * sizeof(Bits));
  };
  for (u32 z = 0, number = 0; z < slices; ++z) {
    for (u32 y = 0; y < rows; ++y) {
      for (u32 x = 0, count; x < columns; x += count, number += count) {
        count = lesser(columns - x, kRunValues);
        u8* stored = reinterpret_cast<u8*>(view.address + z * view.stride[kZ] +
                                           y * view.stride[kY] + x * stride);
        if (kWrites) work(values, number, count);
        if (stride == sizeof(Bits)) move(stored, 0, count);
        else
          for (u32 i = 0; i < count; ++i) move(stored + i * stride, i, 1);
        if (!kWrites) work(values, number, count);
      }
    }
  }
}

template <class E, class Bits = typename E::Bits>
void survey(const Plan& plan, const View& view, Brick& brick, Layers<Bits> layers) {
  const FineGrid<E> grid(plan);
  for_each_run<Bits, false>(view, brick, [&](const Bits* values, u32 first, size_t count) {
    i32* __restrict const codes = layers.codes + first;
    u8* __restrict const classes = layers.classes + first;
    i32 least = brick.least, most = brick.most;
    for (size_t i = 0; i < count; ++i) {
      const i32 code = codes[i] = grid.code_of(values[i]);
      least = lesser(least, code), most = greater(most, code);
    }
    if (!E::kIsPointwise && least != kHole && plan.keep_count == 0) {
      std::memset(classes, kCoded, count);
      brick.least = least, brick.most = most;
      return;
    }
    for (size_t i = 0; i < count; ++i) classes[i] = u8(grid.class_of(values[i], codes[i]));
    for (u32 k = 0; k < plan.keep_count; ++k) {
      const auto kept = typename E::Real(plan.keep[k]);
      for (size_t i = 0; i < count; ++i) {
        const bool is_kept = E::widen(values[i]) == kept;
        codes[i] = is_kept ? kHole : codes[i], classes[i] = is_kept ? u8(kKept + k) : classes[i];
      }
    }
    least = brick.least, most = brick.most;
    u8 top = u8(brick.top_class);
    for (size_t i = 0; i < count; ++i) {
      least = lesser(least, codes[i] ^ -i32(codes[i] == kHole)), most = greater(most, codes[i]);
    }
    for (size_t i = 0; i < count; ++i) top = greater(top, classes[i]);
    brick.least = least, brick.most = most, brick.top_class = top;
  });
}

void swap_classes(const Brick& brick, u8* classes, size_t count) {
  const u8 top = u8(brick.top_class);
  if (top < 2) return;
  for (size_t i = 0; i < count; ++i) classes[i] = swap_top_class(classes[i], top);
}

// The values of a run's codes and classes, before their patches.
template <class E, class Bits = typename E::Bits>
void restore(const Plan& plan, const FineGrid<E> grid, const i32* codes, const u8* classes,
             size_t count, Bits* __restrict values) {
  for (size_t i = 0; i < count; ++i) values[i] = grid.value_of(codes[i]);
  if (!classes) return;
  for (size_t i = 0; i < count; ++i) {
    if (classes[i]) values[i] = grid.with_class(plan, values[i], classes[i]);
  }
}

template <class E, class Bits = typename E::Bits>
void find_patches(const Plan& plan, const View& view, Brick& brick, Layers<Bits> layers) {
  const FineGrid<E> grid(plan);
  for_each_run<Bits, false>(view, brick, [&](const Bits* values, u32 first, size_t count) {
    u8* const classes = layers.classes + first;
    Bits decoded[kRunValues], patches[kRunValues], any = 0;
    restore(plan, grid, layers.codes + first, brick.top_class ? classes : nullptr, count, decoded);
    if (brick.top_class) {
      for (size_t i = 0; i < count; ++i)
        patches[i] = grid.patch_for(values[i], decoded[i], classes[i]);
    } else {
      for (size_t i = 0; i < count; ++i) patches[i] = grid.patch_for(values[i], decoded[i], kCoded);
    }
    for (u32 k = 0; k < plan.keep_count; ++k) {
      const auto kept = typename E::Real(plan.keep[k]);
      for (size_t i = 0; i < count; ++i) {
        patches[i] = E::widen(decoded[i]) == kept ? Bits(values[i] - decoded[i]) : patches[i];
      }
    }
    for (size_t i = 0; i < count; ++i) any |= patches[i];
    swap_classes(brick, classes, count);
    // Most bricks have no patch, and then never touch that memory.
    if (any && !brick.has_patches) std::memset(layers.patches, 0, first * sizeof(Bits));
    if (brick.has_patches |= any != 0)
      std::memcpy(layers.patches + first, patches, count * sizeof(Bits));
  });
}

template <class E, class Bits = typename E::Bits>
void write_values(const Plan& plan, const View& view, const Brick& brick, Layers<Bits> layers) {
  const FineGrid<E> grid(plan);
  for_each_run<Bits, true>(view, brick, [&](Bits* values, u32 first, size_t count) {
    u8* const classes = brick.top_class ? layers.classes + first : nullptr;
    swap_classes(brick, classes, count);
    restore(plan, grid, layers.codes + first, classes, count, values);
    if (!brick.has_patches) return;
    const Bits* const patches = layers.patches + first;
    for (size_t i = 0; i < count; ++i) values[i] += patches[i];
  });
}

void measure_roughness(Brick& brick, const i32* codes) {
  brick.first = codes[0];
  for (const Axis axis : {kZ, kY, kX}) {
    for (u32 level = 0; 1u << level < brick.extent[axis]; ++level) {
      brick.roughness[axis][level] = roughness_of(brick, codes, axis, level);
    }
  }
}

// These run `work` as code for wider vectors. All that it calls is inlined, and so is built for
// them.
#ifdef __x86_64__
template <class Work>
__attribute__((target("avx2"), flatten)) void run_avx2(Work work) {
  work();
}

template <class Work>
__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"), flatten)) void run_avx512(Work work) {
  work();
}
#endif

template <class Work>
void run([[maybe_unused]] Vectors vectors, Work work) {
#ifdef __x86_64__
  if (vectors == Vectors::kAvx512) return run_avx512(work);
  if (vectors == Vectors::kAvx2) return run_avx2(work);
#endif
  work();
}

template <class E>
void work_on_values(BrickStage stage, const Plan& plan, const View& view, Brick& brick, i32* memory,
                    Vectors vectors) {
  if constexpr (kHasBricks<E>) {
    const Layers<typename E::Bits> layers(memory, brick.values());
    if (stage == kSurvey) run(vectors, [&] { survey<E>(plan, view, brick, layers); });
    if (stage == kSplit) run(vectors, [&] { find_patches<E>(plan, view, brick, layers); });
    if (stage == kJoin) run(vectors, [&] { write_values<E>(plan, view, brick, layers); });
  }
}

}  // namespace

void work_on_brick(BrickStage stage, const Plan& plan, const View& view, Brick& brick, i32* layers,
                   Vectors vectors) {
#define GPUZARR_WORK(E) work_on_values<E>,
  constexpr decltype(&work_on_brick) kByElement[] = {GPUZARR_ELEMENTS(GPUZARR_WORK)};
#undef GPUZARR_WORK
  i32* const residuals = layers + brick.values();
  if (stage == kSplit) run(vectors, [&] { run_passes<true>(brick, layers, residuals); });
  if (stage == kJoin) run(vectors, [&] { run_passes<false>(brick, layers, residuals); });
  kByElement[plan.element](stage, plan, view, brick, layers, vectors);
  if (stage == kSurvey) measure_roughness(brick, layers);
}

}  // namespace gpuzarr
