// A stream's body, which is its index and tiles, on any number of threads.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "../common/sum.h"
#include "kernels.h"

namespace gpuzarr {

// The instruction sets that this processor can run, best first.
std::vector<const Kernels*> usable_kernels();

// Whether a plan is consistent. All else here trusts that.
bool is_valid(const Plan& plan);

struct Job {
  const Kernels& kernels;
  Plan plan;
  View view;
  u32 threads;
};

// Holds the encoded tiles until the caller has found room for exactly that many bytes.
class EncodedBody {
 public:
  explicit EncodedBody(const Job& job, bool is_lean = false);
  u64 bytes() const { return 4 * starts_.back(); }
  bool has_steps() const { return has_steps_; }  // so that its header must say so
  void move_to(u8* out);

 private:
  u32 threads_;
  std::atomic<bool> has_steps_{false};
  std::vector<u16> index_;
  std::vector<std::shared_ptr<u32[]>> spans_;
  std::vector<u64> starts_;  // of each span in the body, and of its end, in words
};

// Returns kIntact or the first damage. A damaged body may leave the array partly written.
u64 decode_body(const Job& job, const u8* body, u64 bytes);

// Sets where each pick lies in the body, from the index alone. Their numbers rise. Returns the
// body's length in words, or 0 if the index is damaged.
u64 find_picks(const Kernels& kernels, const Plan& plan, const u8* index, Pick* picks,
               size_t count);

// Whether the picks lie within that many stored bytes and that many of the view's, whose strides
// are positive, and in the dense mode make whole spans.
bool are_valid(const Job& job, Picks picks, u64 stored_bytes, u64 view_bytes);

// As `decode_body`, for those tiles alone.
u64 decode_picks(const Job& job, Picks picks, const u8* stored);

// Adds values of the plan's type to those of `total`, and returns each Measure.
std::array<u64, kMeasures> add_values(const Kernels& kernels, const Plan& plan, u8* total,
                                      const u8* other, size_t count);

// The least and greatest rank among finite values that are not kept; in reverse if there are none.
std::pair<i64, i64> rank_range(const Job& job);

}  // namespace gpuzarr
