#include "regions.h"

#include <algorithm>

#include "../stream/errors.h"
#include "../stream/grid.h"
#include "brick_device.h"
#include "memory.h"
#include "streams.h"
#include "threads.h"

namespace gpuzarr {
namespace {

// What the box takes of one of the stored array's axes.
struct BoxAxis {
  u64 length, start, count;
  u64 stride;  // of the result, in bytes
};

// Consecutive positions of one tile, along one axis of the view.
struct Run {
  u64 tile;
  u32 first, count;  // within the tile
  u64 offset;        // in the result, in bytes
};

// The box along one axis of the view, which merges some of the array's.
class ViewAxis {
 public:
  ViewAxis(std::vector<BoxAxis> axes, u32 tile_length) : tile_length_(tile_length) {
    if (axes.empty()) axes.push_back({1, 0, 1, 0});
    stride = axes.back().stride;
    add_runs(axes, 0, 0, 0);
    for (const Run& run : runs_) {
      if (tiles.empty() || tiles.back() != run.tile) tiles.push_back(run.tile);
    }
  }

  // Calls `visit(run)` for each run in that tile.
  template <class Visit>
  void for_runs(u64 tile, Visit visit) const {
    const auto is_earlier = [=](const Run& run) { return run.tile < tile; };
    auto run = std::partition_point(runs_.begin(), runs_.end(), is_earlier);
    for (; run != runs_.end() && run->tile == tile; ++run) visit(*run);
  }

  // The same for each position of those runs, as `visit(place in the tile, offset in the result)`.
  template <class Visit>
  void for_positions(u64 tile, Visit visit) const {
    for_runs(tile, [&](const Run& run) {
      for (u32 i = 0; i < run.count; ++i) visit(run.first + i, run.offset + i * stride);
    });
  }

  std::vector<u64> tiles;  // those that the box touches, in order
  u64 stride;              // of the result within a run

 private:
  void add_runs(const std::vector<BoxAxis>& axes, size_t depth, u64 outer, u64 offset) {
    const BoxAxis& axis = axes[depth];
    const u64 first = outer * axis.length + axis.start;
    for (u64 i = 0, count = 1; i < axis.count; i += count) {
      if (depth + 1 < axes.size()) {
        add_runs(axes, depth + 1, first + i, offset + i * axis.stride);
        continue;
      }
      const u64 within = (first + i) % tile_length_;
      count = std::min(axis.count - i, tile_length_ - within);
      add_run({(first + i) / tile_length_, u32(within), u32(count), offset + i * axis.stride});
    }
  }

  void add_run(const Run& run) {
    Run* const last = runs_.empty() ? nullptr : &runs_.back();
    const bool goes_on = last && last->tile == run.tile && last->first + last->count == run.first &&
                         last->offset + last->count * stride == run.offset;
    if (goes_on) last->count += run.count;
    else runs_.push_back(run);
  }

  u64 tile_length_;
  std::vector<Run> runs_;
};

// Decodes one unit at a time into scratch memory, and copies the box's values from there. A unit is
// a brick, or else up to a span's worth of tiles, which lie one after another along the slices.
class RegionDecoder {
 public:
  RegionDecoder(const Header& header, const std::vector<BoxAxis>& box, u8* values)
      : header_(header),
        plan_(make_plan(header)),
        counts_(header.tile_counts()),
        unit_tiles_(header.has_bricks() ? 1 : kSpanTiles),
        scratch_shape_{unit_tiles_ * plan_.tile_shape[kZ], plan_.tile_shape[kY],
                       plan_.tile_shape[kX], 1},
        tile_bytes_(Box{{}, header.tiling.tile_shape}.values() * plan_.item_size),
        values_(values) {
    auto first = header.tiling.first_axes(header.shape.size());
    first[4] = box.size();  // with the parts of a complex number
    for (size_t axis = 0; axis < 4; ++axis) {
      axes_.emplace_back(std::vector(box.begin() + first[axis], box.begin() + first[axis + 1]),
                         axis == kComponent ? 1 : plan_.tile_shape[axis]);
    }
    for (const u64 z : axes_[kZ].tiles) {
      for (const u64 y : axes_[kY].tiles) {
        for (const u64 x : axes_[kX].tiles) {
          const u64 base = ((z * counts_[kY] + y) * counts_[kX] + x) * counts_[kComponent];
          for (const u64 component : axes_[kComponent].tiles) pick(base + component);
        }
      }
    }
  }

  void decode(Processor processor, const u8* body, u64 bytes) {
    if (locate(processor.kernels, body) != bytes) throw_damage(damage(kWrongLength));
    const u64 tiles = picks_.size() * divide_up(tile_bytes_ / plan_.item_size, kTileSlots);
    run_jobs(divide_up(picks_.size(), unit_tiles_), processor.threads_for(tiles), [&] {
      return [&, scratch = allocate(unit_tiles_ * tile_bytes_)](u64 unit) {
        const u64 first = unit * unit_tiles_;
        const Picks picks{&picks_[first],
                          size_t(std::min<u64>(unit_tiles_, picks_.size() - first))};
        const View view = c_order_view(scratch.get(), scratch_shape_.data(), plan_.item_size);
        if (header_.has_bricks()) {
          CpuBrickDevice device({processor.kernels, 1}, header_, view, body);
          decode_bricks(device, header_, picks.at, 1, bytes, scratch_shape_);
        } else {
          check_verdict(decode_picks({processor.kernels, plan_, view, 1}, picks, body));
        }
        for (const Pick* pick = picks.at; pick < picks.at + picks.count; ++pick) {
          if (pick->offset != Pick::kUnwanted)
            copy(pick->number, scratch.get() + pick->offset, view);
        }
      };
    });
  }

 private:
  // Tiles are picked in rising order. The dense mode decodes whole spans, wanted or not.
  void pick(u64 number) {
    if (picks_.empty() || picks_.back().number < number) {
      const u64 size = plan_.is_dense ? kSpanTiles : 1, first = number / size * size;
      for (u64 n = first; n < std::min(first + size, plan_.tile_count); ++n) {
        picks_.push_back({n, 0, 0, Pick::kUnwanted});
      }
    }
    const size_t place = picks_.size() - 1 - (picks_.back().number - number);
    picks_[place].offset = i64(place % unit_tiles_ * tile_bytes_);
  }

  // Finds the picks in the body, and returns the length that its index gives it.
  u64 locate(const Kernels& kernels, const u8* body) {
    if (header_.has_bricks()) {
      return find_bricks(header_, body, header_.index_bytes(), picks_.data(), picks_.size());
    }
    const u64 words = find_picks(kernels, plan_, body, picks_.data(), picks_.size());
    if (words == 0) throw_damage(damage(kIndexChecksum));
    return 4 * words;
  }

  void copy(u64 number, const u8* tile, const View& view) const {
    FourAxes at;
    for (const Axis axis : {kComponent, kX, kY, kZ}) {
      at[axis] = number % counts_[axis], number /= counts_[axis];
    }
    const u32 size = plan_.item_size;
    axes_[kComponent].for_positions(at[kComponent], [&](u32, u64 component) {
      axes_[kZ].for_positions(at[kZ], [&](u32 z, u64 slice) {
        axes_[kY].for_positions(at[kY], [&](u32 y, u64 row) {
          const u8* const from = tile + z * view.stride[kZ] + y * view.stride[kY];
          u8* const to = values_ + component + slice + row;
          axes_[kX].for_runs(at[kX], [&](const Run& run) {
            const i64 stride = i64(axes_[kX].stride);
            copy_values(to + run.offset, stride, from + run.first * size, size, run.count, size);
          });
        });
      });
    });
  }

  const Header& header_;
  const Plan plan_;
  const FourAxes counts_;
  const u64 unit_tiles_;
  const FourAxes scratch_shape_;
  const u64 tile_bytes_;
  u8* const values_;
  std::vector<ViewAxis> axes_;
  std::vector<Pick> picks_;
};

}  // namespace

void decode_region(Processor processor, const Header& header, const u8* body, u64 bytes,
                   const Shape& start, const Shape& shape, u8* values) {
  if (shape == header.array_shape() && (!header.transposed || volume(shape) == 0)) {
    return decode_stream(processor, header, body, bytes, c_order_view(values, header));
  }
  if (volume(shape) == 0) return;
  const size_t rank = shape.size();
  std::vector<BoxAxis> box(rank);
  u64 stride = header.type->item_size();
  for (size_t axis = rank; axis--; stride *= shape[axis]) {
    const size_t stored = header.transposed ? rank - 1 - axis : axis;
    box[stored] = {header.shape[stored], start[axis], shape[axis], stride};
  }
  if (header.type->parts > 1) box.push_back({2, 0, 2, header.type->part_size});
  RegionDecoder(header, box, values).decode(processor, body, bytes);
}

}  // namespace gpuzarr
