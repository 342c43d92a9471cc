// The types of array that a stream can hold.
#pragma once

#include <iterator>

#include "../common/elements.h"
#include "rounding.h"

namespace gpuzarr {

// A position in GPUZARR_ELEMENTS, which names the kernels for a type and a kind of grid.
enum class Kernel : u32 {
#define GPUZARR_NAME(E) E,
  GPUZARR_ELEMENTS(GPUZARR_NAME)
#undef GPUZARR_NAME
};

struct ArrayType {
  u8 code;  // its number in the header
  const char* name;
  u32 part_size, parts;  // a complex number has two parts
  Kernel kernel;         // of each part, under an absolute bound or none
  FloatFormat stored{};  // of each part of a float
  Kernel pointwise_kernel{}, floored_kernel{};

  u32 item_size() const { return part_size * parts; }
  bool is_float() const { return stored.digits != 0; }
  bool is_unsigned() const { return name[0] == 'u'; }
  // The precision of a float's grid arithmetic.
  FloatFormat working() const { return part_size == 8 ? kFloat64 : kFloat32; }
};

inline constexpr ArrayType kArrayTypes[] = {
    {1, "bool", 1, 1, Kernel::U8},
    {2, "int8", 1, 1, Kernel::I8},
    {3, "uint8", 1, 1, Kernel::U8},
    {4, "int16", 2, 1, Kernel::I16},
    {5, "uint16", 2, 1, Kernel::U16},
    {6, "int32", 4, 1, Kernel::I32},
    {7, "uint32", 4, 1, Kernel::I32},
    {8, "int64", 8, 1, Kernel::I64},
    {9, "uint64", 8, 1, Kernel::I64},
    {10, "float16", 2, 1, Kernel::F16, kFloat16, Kernel::PF16, Kernel::MF16},
    {11, "float32", 4, 1, Kernel::F32, kFloat32, Kernel::PF32, Kernel::MF32},
    {12, "float64", 8, 1, Kernel::F64, kFloat64, Kernel::PF64, Kernel::MF64},
    {13, "bfloat16", 2, 1, Kernel::B16, kBFloat16, Kernel::PB16, Kernel::MB16},
    {14, "complex64", 4, 2, Kernel::F32, kFloat32, Kernel::PF32, Kernel::MF32},
    {15, "complex128", 8, 2, Kernel::F64, kFloat64, Kernel::PF64, Kernel::MF64},
};

// Null if no type has that code.
inline const ArrayType* find_type(u64 code) {
  return code - 1 < std::size(kArrayTypes) ? &kArrayTypes[code - 1] : nullptr;
}

// The first type for which `matches(type)` holds, or null.
template <class Matches>
const ArrayType* first_type(Matches matches) {
  for (const ArrayType& type : kArrayTypes) {
    if (matches(type)) return &type;
  }
  return nullptr;
}

// The integers of 1, 2, 4 or 8 bytes. Null for any other size.
inline const ArrayType* integer_type(u64 size, bool is_unsigned) {
  return first_type([&](const ArrayType& type) {
    return type.name[0] == (is_unsigned ? 'u' : 'i') && type.part_size == size;
  });
}

// The floats with that many significant bits, alone or as the two parts of a complex number.
inline const ArrayType* float_type(int digits, u32 parts) {
  return first_type([&](const ArrayType& type) {
    return type.is_float() && type.stored.digits == digits && type.parts == parts;
  });
}

}  // namespace gpuzarr
