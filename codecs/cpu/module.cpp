// The Python module _gpuzarr_native.cpu, on the stable ABI. Only gpuzarr.backends.cpu calls it.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstring>
#include <new>
#include <stdexcept>

#include "../common/codes.h"
#include "body.h"
#include "pyramid.h"
#include "threads.h"

namespace gpuzarr {
namespace {

// Thrown when Python's error is already set.
struct PythonError {};

class Buffer {
 public:
  Buffer(PyObject* object, int flags) {
    if (PyObject_GetBuffer(object, &buffer_, flags) != 0) throw PythonError{};
  }
  ~Buffer() { PyBuffer_Release(&buffer_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  u8* bytes() const { return static_cast<u8*>(buffer_.buf); }
  const Py_buffer* get() const { return &buffer_; }
  const Py_buffer* operator->() const { return &buffer_; }

 private:
  Py_buffer buffer_;
};

template <class Work>
auto without_gil(Work work) {
  struct Released {
    PyThreadState* state = PyEval_SaveThread();
    ~Released() { PyEval_RestoreThread(state); }
  } released;
  return work();
}

const Kernels& find_kernels(const char* name) {
  static const std::vector<const Kernels*> usable = usable_kernels();
  for (const Kernels* kernels : usable) {
    if (std::strcmp(kernels->name, name) == 0) return *kernels;
  }
  throw std::invalid_argument("this processor lacks that instruction set");
}

Plan read_plan(const char* bytes, Py_ssize_t size) {
  Plan plan{};
  if (size == sizeof plan) std::memcpy(&plan, bytes, sizeof plan);
  if (!is_valid(plan)) throw std::invalid_argument("this is no plan");
  return plan;
}

// The arguments of every `method`: (instruction set, plan, threads, a number, one to three
// objects).
struct Call {
  const Kernels& kernels;
  Plan plan;
  u32 threads;
  PyObject* objects[3];
  Py_ssize_t number;

  // An array in C order may have any shape and type. Any other must have the plan's four axes.
  Job job_on(const Buffer& values) const {
    Job job{kernels, plan, {reinterpret_cast<u64>(values->buf), {}}, threads};
    bool fits = true;
    if (PyBuffer_IsContiguous(values.get(), 'C')) {
      u64 bytes = plan.item_size;
      for (int axis = 3; axis >= 0; --axis) {
        job.view.stride[axis] = i64(bytes);
        fits &= !__builtin_mul_overflow(bytes, plan.extent[axis], &bytes);
      }
      fits &= bytes == u64(values->len);
    } else {
      fits = values->ndim == 4 && u64(values->itemsize) == plan.item_size;
      for (int axis = 0; fits && axis < 4; ++axis) {
        fits = u64(values->shape[axis]) == plan.extent[axis];
        job.view.stride[axis] = values->strides[axis];
      }
    }
    require(fits);
    return job;
  }

  static void require(bool holds) {
    if (!holds) throw std::invalid_argument("the plan does not describe the arguments");
  }
};

template <class Work>
PyObject* translating_errors(Work work) {
  try {
    return work();
  } catch (const PythonError&) {
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  }
  return nullptr;
}

template <PyObject* (*kWork)(const Call&)>
PyObject* method(PyObject*, PyObject* args) {
  const char *isa, *plan;
  Py_ssize_t plan_size, number = 0;
  PyObject *first, *second = Py_None, *third = Py_None;
  unsigned threads;
  if (!PyArg_ParseTuple(args, "sy#InO|OO", &isa, &plan, &plan_size, &threads, &number, &first,
                        &second, &third)) {
    return nullptr;
  }
  return translating_errors([&] {
    return kWork(
        {find_kernels(isa), read_plan(plan, plan_size), threads, {first, second, third}, number});
  });
}

std::pair<Pick*, size_t> picks_in(const Buffer& buffer) {
  Call::require(buffer->len % sizeof(Pick) == 0 && u64(buffer->buf) % alignof(Pick) == 0);
  return {static_cast<Pick*>(buffer->buf), buffer->len / sizeof(Pick)};
}

PyObject* encode(const Call& call) {
  const Buffer headers(call.objects[0], PyBUF_SIMPLE), values(call.objects[1], PyBUF_STRIDES);
  const Job job = call.job_on(values);
  EncodedBody body = without_gil([&] { return EncodedBody(job, call.number != 0); });
  const Py_ssize_t header_bytes = headers->len / 2;
  PyObject* stream = PyBytes_FromStringAndSize(nullptr, header_bytes + Py_ssize_t(body.bytes()));
  if (!stream) throw PythonError{};
  u8* out = reinterpret_cast<u8*>(PyBytes_AsString(stream));
  std::memcpy(out, headers.bytes() + header_bytes * body.has_steps(), header_bytes);
  without_gil([&] { body.move_to(out + header_bytes); });
  return stream;
}

PyObject* decode(const Call& call) {
  const Buffer stored(call.objects[0], PyBUF_SIMPLE);
  const Buffer values(call.objects[1], PyBUF_STRIDES | PyBUF_WRITABLE);
  const Job job = call.job_on(values);
  Call::require(0 <= call.number && call.number <= stored->len);
  return PyLong_FromUnsignedLongLong(without_gil(
      [&] { return decode_body(job, stored.bytes() + call.number, stored->len - call.number); }));
}

PyObject* find_tiles(const Call& call) {
  const Buffer index(call.objects[0], PyBUF_SIMPLE), records(call.objects[1], PyBUF_WRITABLE);
  Call::require(u64(index->len) == 4 * index_words(call.plan.tile_count));
  const auto [picks, count] = picks_in(records);
  return PyLong_FromUnsignedLongLong(
      find_picks(call.kernels, call.plan, index.bytes(), picks, count));
}

PyObject* decode_tiles(const Call& call) {
  const Buffer stored(call.objects[0], PyBUF_SIMPLE), records(call.objects[1], PyBUF_SIMPLE);
  const Buffer values(call.objects[2], PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE);
  Call::require(values->ndim == 4);
  Job job{call.kernels, call.plan, {reinterpret_cast<u64>(values->buf), {}}, call.threads};
  for (const Axis axis : {kZ, kY, kX}) job.view.stride[axis] = values->strides[axis];
  const Picks picks{picks_in(records).first, picks_in(records).second};
  Call::require(are_valid(job, picks, stored->len, values->len));
  return PyLong_FromUnsignedLongLong(
      without_gil([&] { return decode_picks(job, picks, stored.bytes()); }));
}

PyObject* add(const Call& call) {
  const Buffer total(call.objects[0], PyBUF_WRITABLE), other(call.objects[1], PyBUF_SIMPLE);
  Call::require(total->len == other->len);
  const auto measures = without_gil([&] {
    const size_t count = total->len / call.plan.item_size;
    return add_values(call.kernels, call.plan, total.bytes(), other.bytes(), count);
  });
  return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&measures), sizeof measures);
}

PyObject* convert(const Call& call) {
  const bool fills_values = call.number == kToValues;
  const Buffer values(call.objects[0], fills_values ? PyBUF_WRITABLE : PyBUF_SIMPLE);
  const Buffer codes(call.objects[1], fills_values ? PyBUF_SIMPLE : PyBUF_WRITABLE);
  const size_t count = values->len / call.plan.item_size;
  Call::require(size_t(codes->len) == count * greater(call.plan.item_size, 4u));
  Call::require(0 <= call.number && call.number < 64);
  return PyBool_FromLong(without_gil([&] {
    const DefaultFloatRules rules;
    return call.kernels.convert(call.plan, values.bytes(), codes.bytes(), count, u32(call.number));
  }));
}

PyObject* find_range(const Call& call) {
  const Buffer values(call.objects[0], PyBUF_STRIDES);
  const Job job = call.job_on(values);
  const auto range = without_gil([&] { return rank_range(job); });
  return Py_BuildValue("LL", range.first, range.second);
}

PyObject* pyramid(const Call& call) {
  const auto stage = BrickStage(call.number);
  const Buffer record(call.objects[0], PyBUF_WRITABLE), layers(call.objects[2], PyBUF_WRITABLE);
  const Buffer values(call.objects[1], PyBUF_STRIDES | (stage == kJoin ? PyBUF_WRITABLE : 0));
  Call::require(stage <= kJoin && record->len == sizeof(Brick) && values->ndim == 3);
  Call::require((u64(record->buf) % alignof(Brick) | u64(layers->buf) % alignof(u64)) == 0);
  Brick& brick = *static_cast<Brick*>(record->buf);
  View view{reinterpret_cast<u64>(values->buf), {}};
  for (const Axis axis : {kZ, kY, kX}) {
    Call::require(values->shape[axis] == brick.extent[axis]);
    view.stride[axis] = values->strides[axis];
  }
  const Py_ssize_t size = call.plan.item_size, count = values->len / size;
  Call::require(values->itemsize == size && 0 < count && count <= kMaxBrickValues);
  Call::require(layers->len >= count * (9 + size) + 8 && (stage == kSurvey || is_valid(brick)));
  const bool is_wide = std::strncmp(call.kernels.name, "avx", 3) == 0;
  without_gil([&] {
    const DefaultFloatRules rules;
    work_on_brick(stage, call.plan, view, brick, static_cast<i32*>(layers->buf), is_wide);
  });
  return Py_NewRef(Py_None);
}

PyObject* span_scratch(PyObject*, PyObject* args) {
  const char* bytes;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(args, "y#", &bytes, &size)) return nullptr;
  return translating_errors([&] {
    const Scratch scratch(read_plan(bytes, size));
    return Py_BuildValue("II", scratch.end, scratch.numbers);
  });
}

PyObject* instruction_sets(PyObject*, PyObject*) {
  const std::vector<const Kernels*> usable = usable_kernels();
  PyObject* names = PyTuple_New(Py_ssize_t(usable.size()));
  for (size_t i = 0; names && i < usable.size(); ++i) {
    PyObject* name = PyUnicode_FromString(usable[i]->name);
    if (!name || PyTuple_SetItem(names, Py_ssize_t(i), name) != 0) Py_CLEAR(names);
  }
  return names;
}

PyMethodDef methods[] = {
    {"encode", method<encode>, METH_VARARGS, "(..., is lean, both headers, array) -> the stream"},
    {"decode", method<decode>, METH_VARARGS, "(..., body's offset, bytes, array) -> the verdict"},
    {"find_tiles", method<find_tiles>, METH_VARARGS, "(..., 0, index, picks) -> the body's words"},
    {"decode_tiles", method<decode_tiles>, METH_VARARGS,
     "(..., 0, bytes, picks, array) -> verdict"},
    {"add", method<add>, METH_VARARGS, "(..., 0, total, other) -> the measures, as doubles"},
    {"convert", method<convert>, METH_VARARGS, "(..., limit's bits, values, codes) -> left out"},
    {"rank_range", method<find_range>, METH_VARARGS, "(..., 0, array) -> (least, most)"},
    {"pyramid", method<pyramid>, METH_VARARGS, "(..., stage, brick's record, values, layers)"},
    {"span_scratch", span_scratch, METH_VARARGS,
     "(plan) -> words to encode, and to decode, a span"},
    {"instruction_sets", instruction_sets, METH_NOARGS, "Those that can run here, best first."},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    "cpu",
    "gpuzarr's CPU kernels.",
    -1,
    methods,
    nullptr,
    nullptr,
    nullptr,
    nullptr,
};

}  // namespace
}  // namespace gpuzarr

PyMODINIT_FUNC PyInit_cpu() {
  PyObject* module = PyModule_Create(&gpuzarr::definition);
  if (module && PyModule_AddIntConstant(module, "INTERFACE_VERSION", gpuzarr::kInterfaceVersion)) {
    Py_CLEAR(module);
  }
  return module;
}
