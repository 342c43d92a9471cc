// Decodes a box of a stream's array from the tiles that it touches.
#pragma once

#include "../stream/header.h"
#include "processor.h"

namespace gpuzarr {

// Fills `values`, in C order, with the box of that shape at `start`. Both follow the header's
// `array_shape`, and the box lies within it. The stream has passed `check_length`. Throws
// CorruptStream.
void decode_region(Processor processor, const Header& header, const u8* body, u64 bytes,
                   const Shape& start, const Shape& shape, u8* values);

}  // namespace gpuzarr
