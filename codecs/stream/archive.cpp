#include "archive.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>

#include "../cpu/threads.h"
#include "errors.h"
#include "passes.h"

namespace gpuzarr {
namespace {

constexpr u64 kLeastForTrial = 1 << 16;
// Where the dense mode takes fewer bits a value, bricks can be several times smaller.
constexpr double kSmoothBits = 1.5;
// A small brick pays more for its head and its edges than the array would.
constexpr double kBrickOverhead = 128, kTrialMargin = 1.02;

struct BrickTask {
  u64 number;
  BatchBox values;
  StoredRun stored{};  // when decoding
  Pieces coded{};      // when encoding: its head, and then its parts
};

// The bricks of one wave, with their records and parts.
class WaveCoder {
 public:
  WaveCoder(BrickDevice& device, const Header& header, BrickTask* tasks, size_t count)
      : device_(device), part_size_(header.type->part_size), tasks_(tasks), parts_(count) {
    std::vector<BatchBox> boxes;
    for (size_t i = 0; i < count; ++i) {
      boxes.push_back(tasks[i].values);
      bricks_.push_back(new_brick(tasks[i].values.box.shape));
    }
    wave_ = device.start(boxes);
  }

  void encode() {
    for (size_t i = 0; i < bricks_.size(); ++i) {
      Brick& brick = bricks_[i];
      brick.least = std::numeric_limits<i32>::max(), brick.most = std::numeric_limits<i32>::min();
      wave_->run(kSurvey, i, brick);
      plan_passes(brick);
      wave_->run(kSplit, i, brick);
      parts_[i] = parts_of(brick, part_size_);
      tasks_[i].coded.resize(1 + parts_[i].size());
    }
    for (const auto& [key, group] : grouped_parts()) {
      std::vector<Bytes> bodies = wave_->encode(*group.header, group.places);
      for (size_t n = 0; n < group.places.size(); ++n) {
        const size_t brick = group.places[n].brick, part = group.numbers[n];
        parts_[brick][part].stored_bytes = bodies.at(n).size();
        tasks_[brick].coded[1 + part] = std::move(bodies[n]);
      }
    }
    for (size_t i = 0; i < bricks_.size(); ++i) {
      tasks_[i].coded[0] = pack_head(tasks_[i].number, bricks_[i], parts_[i]);
    }
  }

  void decode() {
    for (size_t i = 0; i < bricks_.size(); ++i) {
      const auto [body, start, bytes] = tasks_[i].stored;
      const Bytes head = device_.read({body, start, std::min<u64>(bytes, kLongestHead)});
      parts_[i] = read_head(tasks_[i].number, head, bytes, part_size_, bricks_[i]);
    }
    for (const auto& [key, group] : grouped_parts()) {
      std::vector<StoredRun> bodies;
      for (size_t n = 0; n < group.places.size(); ++n) {
        const StoredRun& whole = tasks_[group.places[n].brick].stored;
        const Part& part = parts_[group.places[n].brick][group.numbers[n]];
        bodies.push_back({whole.body, whole.start + part.stored_start, part.stored_bytes});
      }
      if (wave_->decode(*group.header, bodies, group.places)) continue;
      const std::string only = "brick " + std::to_string(tasks_[0].number);
      throw CorruptStream((bricks_.size() == 1 ? only : "a brick") + " of the stream is damaged");
    }
    for (size_t i = 0; i < bricks_.size(); ++i) wave_->run(kJoin, i, bricks_[i]);
  }

 private:
  // Parts that have equal headers, and so can be coded in one call.
  struct Group {
    const Header* header;
    std::vector<PartPlace> places;
    std::vector<size_t> numbers;  // of each among its brick's parts
  };

  std::map<Bytes, Group> grouped_parts() const {
    std::map<Bytes, Group> groups;
    for (size_t brick = 0; brick < parts_.size(); ++brick) {
      for (size_t number = 0; number < parts_[brick].size(); ++number) {
        const Part& part = parts_[brick][number];
        Group& group = groups[part.header.encode()];
        group.header = &part.header;
        group.places.push_back({brick, part.start});
        group.numbers.push_back(number);
      }
    }
    return groups;
  }

  BrickDevice& device_;
  const u32 part_size_;
  BrickTask* const tasks_;
  std::vector<Brick> bricks_;
  std::vector<std::vector<Part>> parts_;
  std::unique_ptr<Wave> wave_;
};

void in_waves(BrickDevice& device, const Header& header, std::vector<BrickTask>& tasks,
              void (WaveCoder::*code)()) {
  const u64 size =
      std::max<u64>(device.wave_values / Box{{}, header.tiling.tile_shape}.values(), 1);
  run_jobs(divide_up(tasks.size(), size), device.threads, [&] {
    return [&](u64 wave) {
      const u64 first = wave * size, count = std::min<u64>(size, tasks.size() - first);
      (WaveCoder(device, header, &tasks[first], count).*code)();
    };
  });
}

// Whether bricks are worth trying. A large array that is not very smooth has a trial, on a sample
// from the middle of its first component.
bool may_beat_dense(BrickDevice& device, const Header& header, size_t array, u64 dense_size) {
  const u64 count = volume(header.shape) * header.type->parts;
  if (count < kLeastForTrial || 8 * double(dense_size) <= kSmoothBits * double(count)) {
    return dense_size > header.encoded_bytes() + header.least_body_bytes();
  }
  const FourAxes view = header.view();
  Box box{{}, halved_to_fit(view, std::clamp<u64>(count / 12, 1 << 13, 1 << 18))};
  for (const Axis axis : {kZ, kY, kX}) box.corner[axis] = (view[axis] - box.shape[axis]) / 2;

  Header trial = header;
  trial.type = float_type(header.type->stored.digits, 1);
  trial.shape.assign(box.shape.begin(), box.shape.end());
  trial.big_endian = false;
  const double size = double(device.dense_body_bytes(trial.dense(), {array, box}));
  const double likeness = size / double(box.values()) / (double(dense_size) / double(count));
  if (!(0.5 < likeness && likeness < 2)) return true;  // the sample is unlike the rest
  BrickTask sample{0, {array, box}};
  WaveCoder(device, header, &sample, 1).encode();
  return double(total_bytes(sample.coded)) - kBrickOverhead < kTrialMargin * size;
}

void require_picks(bool holds) {
  if (!holds) throw std::invalid_argument("the picks are not bricks of the header and its cover");
}

}  // namespace

u64 total_bytes(const Pieces& pieces) {
  u64 total = 0;
  for (const Bytes& piece : pieces) total += piece.size();
  return total;
}

std::vector<Pieces> encode_archives(BrickDevice& device, const Header& header,
                                    const std::vector<u64>& dense_sizes) {
  const u64 count = header.tile_count();
  std::vector<BrickTask> tasks;
  for (size_t array = 0; array < dense_sizes.size(); ++array) {
    if (!may_beat_dense(device, header, array, dense_sizes[array])) continue;
    for (u64 n = 0; n < count; ++n) tasks.push_back({n, {array, brick_box(header, n)}});
  }
  in_waves(device, header, tasks, &WaveCoder::encode);

  std::vector<Pieces> streams(dense_sizes.size());
  for (size_t first = 0; first < tasks.size(); first += count) {
    Pieces stream{header.encode(), {}};
    std::vector<u64> sizes;
    for (u64 n = 0; n < count; ++n) {
      Pieces& coded = tasks[first + n].coded;
      sizes.push_back(total_bytes(coded));
      std::move(coded.begin(), coded.end(), std::back_inserter(stream));
    }
    stream[1] = pack_brick_index(sizes);
    const size_t array = tasks[first].values.array;
    if (total_bytes(stream) < dense_sizes[array]) streams[array] = std::move(stream);
  }
  return streams;
}

void decode_archives(BrickDevice& device, const Header& header,
                     const std::vector<u64>& body_sizes) {
  std::vector<BrickTask> tasks;
  for (size_t body = 0; body < body_sizes.size(); ++body) {
    const Bytes index = device.read({body, 0, std::min(header.index_bytes(), body_sizes[body])});
    const std::vector<u64> starts = read_brick_index(header, index.data(), index.size());
    if (starts.back() != body_sizes[body]) throw_damage(damage(kWrongLength));
    for (u64 n = 0; n + 1 < starts.size(); ++n) {
      const StoredRun stored{body, starts[n], starts[n + 1] - starts[n]};
      tasks.push_back({n, {body, brick_box(header, n)}, stored});
    }
  }
  in_waves(device, header, tasks, &WaveCoder::decode);
}

u64 find_bricks(const Header& header, const u8* index, size_t index_bytes, Pick* picks,
                size_t count) {
  const std::vector<u64> starts = read_brick_index(header, index, index_bytes);
  for (Pick* pick = picks; pick < picks + count; ++pick) {
    require_picks(pick->number < starts.size() - 1);
    pick->start = starts[pick->number] / 4;
    pick->words = starts[pick->number + 1] / 4 - pick->start;
  }
  return starts.back();
}

void decode_bricks(BrickDevice& device, const Header& header, const Pick* picks, size_t count,
                   u64 stored_bytes, const FourAxes& cover) {
  std::vector<BrickTask> tasks;
  for (const Pick* pick = picks; pick < picks + count; ++pick) {
    require_picks(pick->number < header.tile_count() && pick->start <= stored_bytes / 4 &&
                  pick->words <= stored_bytes / 4 - pick->start);
    Box box = brick_box(header, pick->number);
    u64 position = u64(pick->offset) / header.type->part_size;
    for (const Axis axis : {kComponent, kX, kY, kZ}) {
      require_picks(cover[axis] != 0);
      box.corner[axis] = position % cover[axis], position /= cover[axis];
      require_picks(axis == kComponent || box.corner[axis] + box.shape[axis] <= cover[axis]);
    }
    require_picks(position == 0);
    tasks.push_back({pick->number, {0, box}, {0, 4 * pick->start, 4 * pick->words}});
  }
  in_waves(device, header, tasks, &WaveCoder::decode);
}

}  // namespace gpuzarr
