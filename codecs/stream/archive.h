// Encodes and decodes archive streams on any device, through its pyramid and dense kernels.
// Bricks are coded in waves, whose parts go through the dense kernels together.
#pragma once

#include <memory>

#include "../cpu/pyramid.h"
#include "bricks.h"

namespace gpuzarr {

// A device holds a numbered batch of arrays, in native byte order, and when decoding their bodies.
struct BatchBox {
  size_t array;
  Box box;
};
struct StoredRun {
  size_t body;
  u64 start, bytes;
};

// Where a part lies in a wave: in the working memory of that brick, from that byte on.
struct PartPlace {
  size_t brick;
  u64 start;
};

// Some bricks with their working memory on the device.
class Wave {
 public:
  virtual ~Wave() = default;

  // Runs a stage of the pyramid kernels on one of the bricks, and updates its record.
  virtual void run(BrickStage stage, size_t brick, Brick& record) = 0;
  // Encodes parts that share a header, and returns their bodies.
  virtual std::vector<Bytes> encode(const Header& header, const std::vector<PartPlace>& parts) = 0;
  // Decodes such bodies into those parts, and returns whether all are intact.
  virtual bool decode(const Header& header, const std::vector<StoredRun>& bodies,
                      const std::vector<PartPlace>& parts) = 0;
};

class BrickDevice {
 public:
  virtual ~BrickDevice() = default;

  // Gives each brick `layers_bytes` of working memory.
  virtual std::unique_ptr<Wave> start(const std::vector<BatchBox>& bricks) = 0;
  // The length of the body that a copy of these values has under a dense header of their shape.
  virtual u64 dense_body_bytes(const Header& header, const BatchBox& values) = 0;
  // Copies stored bytes to the host.
  virtual Bytes read(const StoredRun& run) = 0;

  u64 wave_values = 1;  // a wave has bricks of about this many values, and at least one
  u32 threads = 1;      // how many waves are coded at once
};

// A stream in pieces, which are to be joined in order.
using Pieces = std::vector<Bytes>;

u64 total_bytes(const Pieces& pieces);

// Returns each array's stream, or no pieces if that is not found to be shorter than its dense one.
std::vector<Pieces> encode_archives(BrickDevice& device, const Header& header,
                                    const std::vector<u64>& dense_sizes);

// Fills each array from its body, which has that many bytes. Throws CorruptStream.
void decode_archives(BrickDevice& device, const Header& header, const std::vector<u64>& body_sizes);

// Sets where each pick lies in the body, from the index alone, and returns the body's length in
// bytes. Throws CorruptStream.
u64 find_bricks(const Header& header, const u8* index, size_t index_bytes, Pick* picks,
                size_t count);

// Decodes the picked bricks from the device's one body, which has `stored_bytes`. Its one array is
// their cover, which has that shape and is in C order. Throws CorruptStream.
void decode_bricks(BrickDevice& device, const Header& header, const Pick* picks, size_t count,
                   u64 stored_bytes, const FourAxes& cover);

}  // namespace gpuzarr
