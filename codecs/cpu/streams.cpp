#include "streams.h"

#include "../stream/errors.h"
#include "../stream/grid.h"
#include "brick_device.h"

namespace gpuzarr {

EncodedStream::EncodedStream(Processor processor, const Header& header, const View& values,
                             bool is_lean) {
  if (!header.has_bricks()) {
    encode_tiles(processor, header, values, is_lean);
    return;
  }
  const Header dense = header.dense();
  encode_tiles(processor, dense, values, is_lean);
  const u64 dense_size = bytes();
  if (is_lean) body_.reset();
  CpuBrickDevice device(processor, header, values, nullptr, is_lean);
  Pieces bricks = std::move(encode_archives(device, header, {dense_size})[0]);
  if (!bricks.empty()) pieces_ = std::move(bricks), body_.reset();
  else if (is_lean) encode_tiles(processor, dense, values, is_lean);
}

void EncodedStream::encode_tiles(Processor processor, const Header& header, const View& values,
                                 bool is_lean) {
  body_.emplace(processor.job(make_plan(header), values), is_lean);
  pieces_ = {body_->has_steps() ? header.stepped().encode() : header.encode()};
}

void EncodedStream::move_to(u8* out) {
  out = move_pieces(pieces_, out);
  if (body_) body_->move_to(out);
}

u8* move_pieces(Pieces& pieces, u8* out) {
  for (Bytes& piece : pieces) {
    out = std::copy(piece.begin(), piece.end(), out);
    piece = Bytes();
  }
  return out;
}

void decode_stream(Processor processor, const Header& header, const u8* body, u64 bytes,
                   const View& values) {
  if (header.has_bricks()) {
    CpuBrickDevice device(processor, header, values, body);
    decode_archives(device, header, {bytes});
  } else {
    check_verdict(decode_body(processor.job(make_plan(header), values), body, bytes));
  }
}

}  // namespace gpuzarr
