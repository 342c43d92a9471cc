#include "brick_device.h"

#include <string_view>

#include "../stream/grid.h"
#include "memory.h"
#include "threads.h"

namespace gpuzarr {

class CpuBrickDevice::OwnWave : public Wave {
 public:
  OwnWave(const CpuBrickDevice& device, const std::vector<BatchBox>& bricks) : device_(device) {
    for (const BatchBox& brick : bricks) {
      views_.push_back(device.view_of(brick.box));
      layers_.push_back(allocate(layers_bytes(brick.box.values(), device.plan_.item_size)));
    }
  }

  void run(BrickStage stage, size_t brick, Brick& record) override {
    const std::string_view set = device_.for_parts_.kernels.name;
    const Vectors vectors = set == "avx512" ? Vectors::kAvx512
                            : set == "avx2" ? Vectors::kAvx2
                                            : Vectors::kBaseline;
    i32* const layers = reinterpret_cast<i32*>(layers_[brick].get());
    const DefaultFloatRules rules;
    work_on_brick(stage, device_.plan_, views_[brick], record, layers, vectors);
  }

  std::vector<Bytes> encode(const Header& header, const std::vector<PartPlace>& parts) override {
    std::vector<Bytes> bodies;
    for (const PartPlace& part : parts) {
      EncodedBody body(job_on(header, part));
      body.move_to(bodies.emplace_back(body.bytes()).data());
    }
    return bodies;
  }

  bool decode(const Header& header, const std::vector<StoredRun>& bodies,
              const std::vector<PartPlace>& parts) override {
    for (size_t i = 0; i < parts.size(); ++i) {
      const u8* const body = device_.stored_ + bodies[i].start;
      if (decode_body(job_on(header, parts[i]), body, bodies[i].bytes) != kIntact) return false;
    }
    return true;
  }

 private:
  Job job_on(const Header& header, const PartPlace& part) const {
    const Plan plan = make_plan(header);
    const u8* const values = layers_[part.brick].get() + part.start;
    return device_.for_parts_.job(plan, c_order_view(values, plan.extent, plan.item_size));
  }

  const CpuBrickDevice& device_;
  std::vector<View> views_;
  std::vector<Allocation> layers_;
};

CpuBrickDevice::CpuBrickDevice(Processor processor, const Header& header, const View& values,
                               const u8* stored, bool is_lean)
    : for_parts_(processor), plan_(make_plan(header.dense())), values_(values), stored_(stored) {
  if (!is_lean && header.tile_count() > 1) threads = processor.threads_for(plan_.tile_count);
  if (threads > 1) for_parts_.threads = 1;
}

std::unique_ptr<Wave> CpuBrickDevice::start(const std::vector<BatchBox>& bricks) {
  return std::make_unique<OwnWave>(*this, bricks);
}

u64 CpuBrickDevice::dense_body_bytes(const Header& header, const BatchBox& values) {
  const Plan plan = make_plan(header);
  const View view = view_of(values.box);
  const TileShape& shape = values.box.shape;
  const Allocation copy = allocate(header.array_bytes());
  u8* row = copy.get();
  for (u32 z = 0; z < shape[kZ]; ++z) {
    for (u32 y = 0; y < shape[kY]; ++y, row += shape[kX] * plan.item_size) {
      const u64 address = view.address + z * view.stride[kZ] + y * view.stride[kY];
      copy_values(row, plan.item_size, reinterpret_cast<const u8*>(address), view.stride[kX],
                  shape[kX], plan.item_size);
    }
  }
  return EncodedBody(for_parts_.job(plan, c_order_view(copy.get(), plan.extent, plan.item_size)))
      .bytes();
}

Bytes CpuBrickDevice::read(const StoredRun& run) {
  return {stored_ + run.start, stored_ + run.start + run.bytes};
}

View CpuBrickDevice::view_of(const Box& box) const {
  View view = values_;
  for (size_t axis = 0; axis < 4; ++axis) view.address += box.corner[axis] * u64(view.stride[axis]);
  return view;
}

}  // namespace gpuzarr
