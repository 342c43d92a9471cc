// The coders of dense planes, for one type of vector.
#pragma once

#include <new>

#include "shared_decode.h"
#include "shared_encode.h"

namespace gpuzarr::GPUZARR_ISA {

template <class V>
u32* encode_shared(const SharedPlane& plane, void* memory, u32* scratch, const Scratch& layout,
                   const u32* holes, u32* out, u32* end) {
  static_assert(sizeof(PlaneEncoder<V>) <= kPlaneMemoryBytes);
  return (new (memory) PlaneEncoder<V>(plane, scratch, layout, holes))->encode(out, end);
}

template <class V>
bool decode_shared(const SharedPlane& plane, void* memory, u32* scratch, const Scratch& layout,
                   Reader& reader) {
  static_assert(sizeof(PlaneDecoder<V>) <= kPlaneMemoryBytes);
  V* const trails = reinterpret_cast<V*>(scratch + layout.trails);
  return (new (memory) PlaneDecoder<V>)->decode(reader, plane, trails);
}

template <class V>
constexpr PlaneKernels kPlaneKernels = {kLanesOf<V>, encode_shared<V>, decode_shared<V>};

}  // namespace gpuzarr::GPUZARR_ISA
