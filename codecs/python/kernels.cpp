// The module's functions that run the CPU's kernels by a plan.
#include <cstring>

#include "../common/codes.h"
#include "../cpu/threads.h"
#include "objects.h"

namespace gpuzarr {
namespace {

Plan read_plan(const char* bytes, Py_ssize_t size) {
  Plan plan{};
  if (size == sizeof plan) std::memcpy(&plan, bytes, sizeof plan);
  if (!is_valid(plan)) throw std::invalid_argument("this is no plan");
  return plan;
}

// The arguments of every function that takes a Call: (instruction set, plan, threads or 0, a
// number, one to three objects).
struct Call {
  Processor processor;
  Plan plan;
  PyObject* objects[3];
  Py_ssize_t number;

  Job job_on(const Buffer& values) const {
    return processor.job(plan, view_of(values, plan.extent, plan.item_size));
  }
};

template <PyObject* (*kWork)(const Call&)>
PyObject* with_call(PyObject* arguments) {
  const char *isa, *plan;
  Py_ssize_t plan_size, number;
  PyObject *first, *second = Py_None, *third = Py_None;
  unsigned threads;
  unpack(arguments, "sy#InO|OO", &isa, &plan, &plan_size, &threads, &number, &first, &second,
         &third);
  const Processor processor{kernels_named(isa), threads};
  return kWork({processor, read_plan(plan, plan_size), {first, second, third}, number});
}

PyObject* encode(const Call& call) {
  const Buffer headers(call.objects[0], PyBUF_SIMPLE), values(call.objects[1], PyBUF_STRIDES);
  const Job job = call.job_on(values);
  EncodedBody body = without_gil([&] { return EncodedBody(job, call.number != 0); });
  const Py_ssize_t header_bytes = headers->len / 2;
  Object stream(new_bytes(nullptr, header_bytes + body.bytes()));
  u8* out = room_in(stream);
  std::memcpy(out, headers.bytes() + header_bytes * body.has_steps(), header_bytes);
  without_gil([&] { body.move_to(out + header_bytes); });
  return stream.release();
}

PyObject* decode(const Call& call) {
  const Buffer stored(call.objects[0], PyBUF_SIMPLE);
  const Buffer values(call.objects[1], PyBUF_STRIDES | PyBUF_WRITABLE);
  const Job job = call.job_on(values);
  require(0 <= call.number && call.number <= stored->len);
  return PyLong_FromUnsignedLongLong(without_gil(
      [&] { return decode_body(job, stored.bytes() + call.number, stored->len - call.number); }));
}

PyObject* find_tiles(const Call& call) {
  const Buffer index(call.objects[0], PyBUF_SIMPLE), records(call.objects[1], PyBUF_WRITABLE);
  require(u64(index->len) == 4 * index_words(call.plan.tile_count));
  const auto [picks, count] = picks_in(records);
  const u64 words = find_picks(call.processor.kernels, call.plan, index.bytes(), picks, count);
  if (words == 0) throw_damage(damage(kIndexChecksum));
  return PyLong_FromUnsignedLongLong(4 * words);
}

PyObject* decode_tiles(const Call& call) {
  const Buffer stored(call.objects[0], PyBUF_SIMPLE), records(call.objects[1], PyBUF_SIMPLE);
  const Buffer values(call.objects[2], PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE);
  require(values->ndim == 4);
  const Picks picks{picks_in(records).first, picks_in(records).second};
  const u32 threads = call.processor.threads_for(picks.count);
  Job job{call.processor.kernels, call.plan, {reinterpret_cast<u64>(values->buf), {}}, threads};
  for (const Axis axis : {kZ, kY, kX}) job.view.stride[axis] = values->strides[axis];
  require(are_valid(job, picks, stored->len, values->len));
  return PyLong_FromUnsignedLongLong(
      without_gil([&] { return decode_picks(job, picks, stored.bytes()); }));
}

PyObject* add(const Call& call) {
  const Buffer total(call.objects[0], PyBUF_WRITABLE), other(call.objects[1], PyBUF_SIMPLE);
  require(total->len == other->len);
  const auto measures = without_gil([&] {
    const size_t count = total->len / call.plan.item_size;
    return add_values(call.processor.kernels, call.plan, total.bytes(), other.bytes(), count);
  });
  return new_bytes(&measures, sizeof measures);
}

PyObject* convert(const Call& call) {
  const bool fills_values = call.number == kToValues;
  const Buffer values(call.objects[0], fills_values ? PyBUF_WRITABLE : PyBUF_SIMPLE);
  const Buffer codes(call.objects[1], fills_values ? PyBUF_SIMPLE : PyBUF_WRITABLE);
  const size_t count = values->len / call.plan.item_size;
  require(size_t(codes->len) == count * greater(call.plan.item_size, 4u));
  require(0 <= call.number && call.number < 64);
  return PyBool_FromLong(without_gil([&] {
    const DefaultFloatRules rules;
    const Kernels& kernels = call.processor.kernels;
    return kernels.convert(call.plan, values.bytes(), codes.bytes(), count, u32(call.number));
  }));
}

PyObject* find_range(const Call& call) {
  const Buffer values(call.objects[0], PyBUF_STRIDES);
  const Job job = call.job_on(values);
  const auto range = without_gil([&] { return rank_range(job); });
  return Py_BuildValue("LL", range.first, range.second);
}

PyObject* span_scratch(PyObject* arguments) {
  const char* bytes;
  Py_ssize_t size;
  unpack(arguments, "y#", &bytes, &size);
  const Scratch scratch(read_plan(bytes, size));
  return Py_BuildValue("II", scratch.end, scratch.numbers);
}

PyObject* instruction_sets(PyObject*) {
  const auto name = [](const Kernels* kernels) { return PyUnicode_FromString(kernels->name); };
  return tuple_of(usable_kernels(), name).release();
}

PyObject* threads_for_tiles(PyObject* tiles) {
  const u64 count = count_from(tiles);
  return PyErr_Occurred() ? nullptr : PyLong_FromUnsignedLong(default_threads(count));
}

template <PyObject* (*kWork)(const Call&)>
constexpr PyCFunction kOnCall = function<with_call<kWork>>;

}  // namespace

PyMethodDef kernel_functions[] = {
    {"encode", kOnCall<encode>, METH_VARARGS, "(..., is lean, both headers, array) -> the stream"},
    {"decode", kOnCall<decode>, METH_VARARGS, "(..., body's offset, bytes, array) -> the verdict"},
    {"find_tiles", kOnCall<find_tiles>, METH_VARARGS, "(..., 0, index, picks) -> the body's bytes"},
    {"decode_tiles", kOnCall<decode_tiles>, METH_VARARGS,
     "(..., 0, bytes, picks, array) -> verdict"},
    {"add", kOnCall<add>, METH_VARARGS, "(..., 0, total, other) -> the measures, as doubles"},
    {"convert", kOnCall<convert>, METH_VARARGS, "(..., limit's bits, values, codes) -> left out"},
    {"rank_range", kOnCall<find_range>, METH_VARARGS, "(..., 0, array) -> (least, most)"},
    {"span_scratch", function<span_scratch>, METH_VARARGS,
     "(plan) -> words to encode, and to decode, a span"},
    {"instruction_sets", function<instruction_sets>, METH_NOARGS,
     "Those that can run here, best first."},
    {"default_threads", function<threads_for_tiles>, METH_O, "(tiles) -> the threads to use"},
    {},
};

}  // namespace gpuzarr
