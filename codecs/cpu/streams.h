// Whole streams of any mode, on the CPU. Arrays are in native byte order.
#pragma once

#include <optional>

#include "../stream/archive.h"
#include "processor.h"

namespace gpuzarr {

inline View c_order_view(const void* values, const Header& header) {
  return c_order_view(values, header.view().data(), header.type->part_size);
}

// Holds an array's stream until the caller has found room for exactly that many bytes.
class EncodedStream {
 public:
  // In the archive mode, it is the shorter of the stream of bricks and the dense one. A lean
  // encoder never holds both, and gives memory back as the stream is moved out.
  EncodedStream(Processor processor, const Header& header, const View& values,
                bool is_lean = false);

  u64 bytes() const { return total_bytes(pieces_) + (body_ ? body_->bytes() : 0); }
  void move_to(u8* out);

 private:
  void encode_tiles(Processor processor, const Header& header, const View& values, bool is_lean);

  Pieces pieces_;  // a whole stream of bricks, or else the header of the body
  std::optional<EncodedBody> body_;
};

// Copies the pieces to `out`, frees each as it goes, and returns where they end.
u8* move_pieces(Pieces& pieces, u8* out);

// Fills the array, of the stored shape, from what follows the header. Throws CorruptStream.
void decode_stream(Processor processor, const Header& header, const u8* body, u64 bytes,
                   const View& values);

}  // namespace gpuzarr
