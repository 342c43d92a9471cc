// The CPU as a device for the archive mode, with a batch of one array.
#pragma once

#include "../stream/archive.h"
#include "processor.h"

namespace gpuzarr {

class CpuBrickDevice : public BrickDevice {
 public:
  // `stored` is the body, when decoding. Threads take a brick each, or else the tiles of the only
  // one. A lean device works on one brick at a time.
  CpuBrickDevice(Processor processor, const Header& header, const View& values,
                 const u8* stored = nullptr, bool is_lean = false);

  std::unique_ptr<Wave> start(const std::vector<BatchBox>& bricks) override;
  u64 dense_body_bytes(const Header& header, const BatchBox& values) override;
  Bytes read(const StoredRun& run) override;

 private:
  class OwnWave;

  View view_of(const Box& box) const;

  Processor for_parts_;
  const Plan plan_;
  const View values_;
  const u8* const stored_;
};

}  // namespace gpuzarr
