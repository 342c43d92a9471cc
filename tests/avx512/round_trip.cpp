// Encodes and decodes dense spans with the AVX-512 coder, on a machine with no operating system.
// The cases lie at kCases: each is a Plan, its array, its body and its decoded array, and a Plan of
// zeros ends them. It prints a letter for each case to port 0xE9: S if all is the same.
#include "../../codecs/common/pointwise.h"

// Planes are coded alike for every type, so one type for each number of planes will do.
#undef GPUZARR_ELEMENTS
#define GPUZARR_ELEMENTS(X) X(F32) X(F64)
#include "../../codecs/cpu/kernels.cpp"

extern "C" void* memset(void* to, int byte, size_t count) {
  void* next = to;
  asm volatile("rep stosb" : "+D"(next), "+c"(count) : "a"(byte) : "memory");
  return to;
}

// The kernels move bytes only towards lower addresses.
extern "C" void* memmove(void* to, const void* from, size_t count) {
  void* next = to;
  asm volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(count) : : "memory");
  return to;
}
extern "C" void* memcpy(void*, const void*, size_t) __attribute__((alias("memmove")));

using namespace gpuzarr;

namespace {

u8* at_mebibyte(u64 count) { return reinterpret_cast<u8*>(count << 20); }
constexpr u64 kCases = 4, kTileMemory = 96, kSpanMemory = 97, kDraft = 108, kDecoded = 112;

void print(u16 port, const char* text) {
  while (*text) asm volatile("outb %0, %1" : : "a"(*text++), "Nd"(port));
}

bool are_equal(const u8* a, const u8* b, size_t count) {
  while (count && *a++ == *b++) --count;
  return count == 0;
}

// Checks one case, and moves past it.
const char* check(Plan plan, const u8*& next) {
  plan.element = plan.item_size == 8;
  View view{reinterpret_cast<u64>(next), {}};
  i64 bytes = plan.item_size;
  for (int axis = 3; axis >= 0; --axis) view.stride[axis] = bytes, bytes *= plan.extent[axis];
  View decoded = view;
  decoded.address = reinterpret_cast<u64>(memset(at_mebibyte(kDecoded), 0xA5, bytes));

  const Workspace workspace{at_mebibyte(kTileMemory), at_mebibyte(kSpanMemory),
                            &avx512::kWidePlanes};
  const u8* const body = next + bytes;
  const char* letter = "S";
  u64 start = index_words(plan.tile_count);
  for (u64 first = 0; first < plan.tile_count; first += kSpanTiles) {
    const Span span{first, u32(lesser<u64>(kSpanTiles, plan.tile_count - first))};
    const u8* const expected = body + 4 * start;
    Pick picks[kSpanTiles];
    for (u64 i = 0; i < span.count; start += picks[i++].words) {
      const i64 offset = locate_tile(plan, view, first + i).address - view.address;
      picks[i] = {first + i, start, avx2::load<u16>(body + 2 * (first + i)), offset};
    }
    u16 lengths[kSpanTiles];
    u8* const draft = at_mebibyte(kDraft);
    const u64 words =
        avx2::kKernels.encode(plan, view, span, workspace, lengths, reinterpret_cast<u32*>(draft))
            .words;
    if (words != start - picks[0].start || !are_equal(draft, expected, 4 * words)) letter = "E";
    if (avx2::kKernels.decode(plan, decoded, {picks, span.count}, workspace, body) != kIntact)
      letter = "R";
  }
  next = body + 4 * start + bytes;
  return are_equal(at_mebibyte(kDecoded), next - bytes, bytes) ? letter : "D";
}

}  // namespace

extern "C" void _start() {
  print(0xE9, "cases:");
  for (const u8* next = at_mebibyte(kCases); avx2::load<Plan>(next).item_size;) {
    const Plan plan = avx2::load<Plan>(next);
    print(0xE9, check(plan, next += sizeof plan));
  }
  print(0xE9, ".\n");
  print(0x8900, "Shutdown");
}
