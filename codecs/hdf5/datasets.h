// Asks HDF5 for the type, the chunk shape and the fill value of a dataset that is being created.
#pragma once

#include "host.h"
#include "options.h"

namespace gpuzarr::hdf5 {

// Throws UsageError for a type that no stream can hold.
Dataset describe_dataset(const Host& host, Id creation_list, Id type);

// Whether the dataset is never filled, as in NetCDF's no-fill mode. NetCDF then gives HDF5 no fill
// value, though the variable may have a _FillValue.
bool is_never_filled(const Host& host, Id creation_list);

}  // namespace gpuzarr::hdf5
