// Fuzzes the archive mode's kernels. Their parts are dense streams, which decoder.cpp fuzzes.
//
// An input is decoded as a brick's passes and parts, on each instruction set. What comes out is
// then encoded, and has to decode to values that are served or exact.
#include "../../codecs/cpu/pyramid.h"

#include <cstdlib>
#include <cstring>
#include <vector>

#include "../../codecs/common/fine_grid.h"

using namespace gpuzarr;

namespace {

class Input {
 public:
  Input(const u8* data, size_t size) : data_(data), size_(size) {}

  // Starts again at its end.
  template <class T>
  T take() {
    u8 bytes[sizeof(T)];
    for (u8& byte : bytes) byte = data_[next_++ % size_];
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
  }

 private:
  const u8* data_;
  size_t size_, next_ = 0;
};

Brick brick_from(Input& input) {
  Brick brick{};
  for (u32& length : brick.extent) length = 1 + input.take<u8>() % 19;
  for (Lattice lattice(brick); lattice.shape.volume() > 1; ++brick.passes) {
    u32 axis = input.take<u8>() % 3;
    while (lattice.shape.on(axis) == 1) axis = (axis + 1) % 3;
    lattice.halve(brick.axis[brick.passes] = axis);
    brick.step[brick.passes] = 1 + input.take<u8>() % 63;
    brick.stencil[brick.passes] = input.take<u8>() % kStencils;
  }
  brick.own = input.take<u8>() % (brick.passes + 1);
  brick.least = input.take<i32>(), brick.most = input.take<i32>(), brick.first = input.take<i32>();
  brick.top_class = input.take<u8>(), brick.has_patches = input.take<u8>() & 1;
  if (!is_valid(brick)) std::abort();
  return brick;
}

template <class E>
void fuzz(Input input, u32 element) {
  using Bits = typename E::Bits;
  Plan plan{};
  plan.element = element, plan.keep_count = input.take<u8>() % 3, plan.keep[1] = 2;
  const double real = magnitude(double(typename E::Real(input.take<float>())));
  plan.step = E::kIsPointwise ? 3 + input.take<u8>() % 100 : 1e-30 < real && real < 1e30 ? real : 1;
  plan.bound = plan.step / 2, plan.guarded[0] = 1, plan.guarded[1] = -1;
  Brick brick = brick_from(input);
  const u32 count = brick.values();
  std::vector<i32> parts((count * (9 + E::kSize) + 11) / 4);
  for (i32& word : parts) word = input.take<i32>();

  const auto run = [&](BrickStage stage, std::vector<Bits>& values, i32* layers, Vectors vectors) {
    const i64 x = E::kSize, y = x * brick.extent[kX], z = y * brick.extent[kY];
    work_on_brick(stage, plan, {u64(values.data()), {z, y, x}}, brick, layers, vectors);
  };
#ifdef __x86_64__
  const Vectors widest = __builtin_cpu_supports("avx512vl") ? Vectors::kAvx512
                         : __builtin_cpu_supports("avx2")   ? Vectors::kAvx2
                                                            : Vectors::kBaseline;
#else
  const Vectors widest = Vectors::kBaseline;
#endif
  std::vector<Bits> values(count), again(count);
  run(kJoin, values, std::vector<i32>(parts).data(), Vectors::kBaseline);
  run(kJoin, again, parts.data(), widest);
  if (values != again) std::abort();

  brick.least = ~kHole, brick.most = kHole, brick.top_class = brick.has_patches = 0;
  run(kSurvey, values, parts.data(), widest);
  if (brick.least > brick.most) brick.least = brick.most = 0;
  brick.first = greater(brick.first, brick.least);
  run(kSplit, values, parts.data(), widest);
  run(kJoin, again, parts.data(), widest);
  const FineGrid<E> grid(plan);
  for (u32 i = 0; i < count; ++i) {
    if (values[i] != again[i] && !grid.serves(values[i], again[i])) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  if (size < 2) return 0;
  constexpr decltype(&fuzz<F32>) kByElement[] = {fuzz<F16>,  fuzz<B16>,  fuzz<F32>,  fuzz<F64>,
                                                 fuzz<PF16>, fuzz<PB16>, fuzz<PF32>, fuzz<PF64>};
  kByElement[data[0] % 8](Input(data + 1, size - 1), data[0] % 8);
  return 0;
}
