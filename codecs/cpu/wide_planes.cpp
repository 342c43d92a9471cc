// The coder of dense planes for AVX-512, with 16 lanes to a vector. Only this stage is compiled for
// it: the others work on groups of eight slots, which AVX2 already fills.

#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 warns of its own AVX-512 header
#endif

#include "kernels.h"
#include "planes.h"

const gpuzarr::PlaneKernels gpuzarr::avx512::kWidePlanes = kPlaneKernels<Sixteen>;
