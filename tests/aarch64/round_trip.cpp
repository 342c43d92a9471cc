// Encodes and decodes arrays, for a processor that has no Python here. Each request on standard
// input is a Plan and its array in C order. Each reply is the body, and then the decoded array.
#include <cstdio>
#include <vector>

#include "../../codecs/cpu/body.h"

using namespace gpuzarr;

int main() {
  Plan plan;
  while (std::fread(&plan, sizeof plan, 1, stdin) == 1) {
    if (!is_valid(plan)) return 1;
    Job job{GPUZARR_ISA::kKernels, plan, {}, 2};
    i64 bytes = plan.item_size;
    for (int axis = 3; axis >= 0; --axis) job.view.stride[axis] = bytes, bytes *= plan.extent[axis];

    std::vector<u8> array(bytes), decoded(bytes);
    if (std::fread(array.data(), 1, bytes, stdin) != array.size()) return 2;
    job.view.address = reinterpret_cast<u64>(array.data());
    EncodedBody encoded(job);
    std::vector<u8> body(encoded.bytes());
    encoded.move_to(body.data());

    job.view.address = reinterpret_cast<u64>(decoded.data());
    if (decode_body(job, body.data(), body.size()) != kIntact) return 3;
    std::fwrite(body.data(), 1, body.size(), stdout);
    std::fwrite(decoded.data(), 1, decoded.size(), stdout);
  }
}
