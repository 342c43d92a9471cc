#include "datasets.h"

#include <algorithm>

#include "../stream/errors.h"

namespace gpuzarr::hdf5 {
namespace {

// Of H5T_class_t, H5T_order_t, H5T_sign_t, H5T_norm_t, H5D_fill_value_t and H5D_fill_time_t.
constexpr int kInteger = 0, kFloat = 1, kBitField = 4, kCompound = 6, kEnum = 8, kComplex = 11;
constexpr int kLittleEndian = 0, kBigEndian = 1, kUnsigned = 0, kImpliedBit = 0, kUserDefined = 2;
constexpr int kFillNever = 1;
constexpr int kMostAxes = 32;

// A type that HDF5 opened for the filter.
struct OpenType {
  const Host& host;
  const Id id;
  ~OpenType() { host.call("H5Tclose", id); }
};

// Null unless each part is laid out exactly as one of the floats that a stream can hold.
const ArrayType* float_type_of(const Host& host, Id part, u32 parts) {
  if (host.checked("H5Tget_class", part) != kFloat) return nullptr;
  size_t sign, exponent, exponent_bits, fraction, fraction_bits;
  host.checked("H5Tget_fields", part, &sign, &exponent, &exponent_bits, &fraction, &fraction_bits);
  const ArrayType* const type = float_type(int(fraction_bits) + 1, parts);
  const bool is_same =
      type && host.call<size_t>("H5Tget_size", part) == type->part_size &&
      sign == 8 * type->part_size - 1 && fraction == 0 && exponent == fraction_bits &&
      exponent + exponent_bits == sign &&
      host.call<size_t>("H5Tget_ebias", part) + 1 == size_t(type->stored.overflow) &&
      host.checked("H5Tget_norm", part) == kImpliedBit;
  return is_same ? type : nullptr;
}

// h5py and netCDF4 store a complex number as a compound of two equal floats, named r and i. Any
// other compound is a table to its readers, which would take its columns to be exact.
const ArrayType* pair_type_of(const Host& host, Id compound) {
  const bool has_parts = host.checked("H5Tget_nmembers", compound) == 2 &&
                         host.call("H5Tget_member_index", compound, "r") == 0 &&
                         host.call("H5Tget_member_index", compound, "i") == 1;
  if (!has_parts) return nullptr;
  const OpenType first{host, host.checked<Id>("H5Tget_member_type", compound, 0u)};
  const OpenType second{host, host.checked<Id>("H5Tget_member_type", compound, 1u)};
  return host.checked("H5Tequal", first.id, second.id) ? float_type_of(host, first.id, 2) : nullptr;
}

// This is h5py's form of NumPy's bool.
bool is_boolean(const Host& host, Id enumeration) {
  return host.checked("H5Tget_nmembers", enumeration) == 2 &&
         host.call("H5Tget_member_index", enumeration, "FALSE") >= 0 &&
         host.call("H5Tget_member_index", enumeration, "TRUE") >= 0;
}

// Null if no stream can hold it. The caller has yet to compare the sizes.
const ArrayType* array_type_of(const Host& host, Id type, size_t size) {
  switch (host.checked("H5Tget_class", type)) {
    case kEnum:
      if (size == 1 && is_boolean(host, type)) return &kArrayTypes[0];
      [[fallthrough]];
    case kInteger:
      return integer_type(size, host.checked("H5Tget_sign", type) == kUnsigned);
    case kBitField:
      return integer_type(size, true);
    case kFloat:
      return float_type_of(host, type, 1);
    case kCompound:
      return pair_type_of(host, type);
    case kComplex:
      return float_type_of(host, OpenType{host, host.checked<Id>("H5Tget_super", type)}.id, 2);
    default:
      return nullptr;
  }
}

// The finite parts of a float's fill value, if the user has set one.
std::vector<double> fill_of(const Host& host, Id creation_list, Id type, const Dataset& dataset) {
  int status;
  host.checked("H5Pfill_value_defined", creation_list, &status);
  if (status != kUserDefined || !dataset.type->is_float()) return {};
  alignas(u64) u8 bytes[16];
  host.checked("H5Pget_fill_value", creation_list, type, static_cast<void*>(bytes));
  const u32 size = dataset.type->part_size;
  std::vector<double> parts;
  for (u8* part = bytes; part < bytes + dataset.type->item_size(); part += size) {
    if (dataset.big_endian) std::reverse(part, part + size);
    u64 bits = 0;
    std::memcpy(&bits, part, size);
    const u64 sign = 1ull << (8 * size - 1);
    const double magnitude = value_of_rank(i64(bits & ~sign), dataset.type->stored);
    if (magnitude <= largest(dataset.type->stored)) {
      parts.push_back(bits & sign ? -magnitude : magnitude);
    }
  }
  return parts;
}

}  // namespace

Dataset describe_dataset(const Host& host, Id creation_list, Id type) {
  const size_t size = host.call<size_t>("H5Tget_size", type);
  const ArrayType* const found = array_type_of(host, type, size);
  const int order = found ? host.checked("H5Tget_order", type) : kLittleEndian;
  if (!found || found->item_size() != size || (order != kLittleEndian && order != kBigEndian)) {
    throw UsageError(
        "the filter takes floats of 16 to 64 bits, complex numbers, integers and enumerations: "
        "use a general compressor for this dataset");
  }
  Dataset dataset{found, order == kBigEndian};
  u64 lengths[kMostAxes];
  const int rank = host.checked("H5Pget_chunk", creation_list, kMostAxes, &lengths[0]);
  dataset.chunk.assign(lengths, lengths + std::min(rank, kMostAxes));
  dataset.fill = fill_of(host, creation_list, type, dataset);
  return dataset;
}

bool is_never_filled(const Host& host, Id creation_list) {
  int status, time;
  host.checked("H5Pfill_value_defined", creation_list, &status);
  host.checked("H5Pget_fill_time", creation_list, &time);
  return status != kUserDefined && time == kFillNever;
}

}  // namespace gpuzarr::hdf5
