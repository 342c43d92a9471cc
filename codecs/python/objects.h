// What the parts of the Python module share: references, buffers, errors and the GIL.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <new>
#include <stdexcept>
#include <utility>

#include "../cpu/processor.h"
#include "../stream/errors.h"
#include "../stream/header.h"

namespace gpuzarr {

// Thrown when Python's error is already set.
struct PythonError {};

// Owns a new reference. A null one means that Python's error is set.
class Object {
 public:
  explicit Object(PyObject* object) : object_(object) {
    if (!object) throw PythonError{};
  }
  Object(Object&& other) : object_(other.release()) {}
  ~Object() { Py_XDECREF(object_); }
  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_;
};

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

// Unpacks a tuple of arguments, as PyArg_ParseTuple does.
template <class... Targets>
void unpack(PyObject* tuple, const char* format, Targets*... targets) {
  if (!PyArg_ParseTuple(tuple, format, targets...)) throw PythonError{};
}

// Returns a tuple of `convert(item)`, which gives a new reference.
template <class Items, class Convert>
Object tuple_of(const Items& items, Convert convert) {
  Object tuple(PyTuple_New(Py_ssize_t(std::size(items))));
  Py_ssize_t place = 0;
  for (auto& item : items) PyTuple_SetItem(tuple.get(), place++, Object(convert(item)).release());
  return tuple;
}

// Returns `convert(item)` for each item of a Python sequence.
template <class Convert>
auto vector_of(PyObject* sequence, Convert convert) {
  const Object tuple(PySequence_Tuple(sequence));
  std::vector<decltype(convert(sequence))> items;
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple.get()); ++i) {
    items.push_back(convert(PyTuple_GetItem(tuple.get(), i)));
    if (PyErr_Occurred()) throw PythonError{};
  }
  return items;
}

inline u64 count_from(PyObject* number) {
  return PyLong_AsUnsignedLongLong(Object(PyNumber_Index(number)).get());
}

inline PyObject* new_bytes(const void* bytes, size_t count) {
  return PyBytes_FromStringAndSize(static_cast<const char*>(bytes), Py_ssize_t(count));
}

inline u8* room_in(const Object& bytes) {
  return reinterpret_cast<u8*>(PyBytes_AsString(bytes.get()));
}

inline void require(bool holds) {
  if (!holds) throw std::invalid_argument("the plan does not describe the arguments");
}

inline const Kernels& kernels_named(const char* name) {
  if (const Kernels* kernels = find_kernels(name)) return *kernels;
  throw std::invalid_argument("this processor lacks that instruction set");
}

// An array in C order may have any shape and type. Any other must have the view's four axes.
inline View view_of(const Buffer& values, const u64* extent, u32 part_size) {
  View view = c_order_view(values->buf, extent, part_size);
  if (PyBuffer_IsContiguous(values.get(), 'C')) {
    u64 bytes = part_size;
    for (int axis = 3; axis >= 0; --axis) {
      require(!__builtin_mul_overflow(bytes, extent[axis], &bytes));
    }
    require(bytes == u64(values->len));
    return view;
  }
  require(values->ndim == 4 && u64(values->itemsize) == part_size);
  for (int axis = 0; axis < 4; ++axis) {
    require(u64(values->shape[axis]) == extent[axis]);
    view.stride[axis] = values->strides[axis];
  }
  return view;
}

inline std::pair<Pick*, size_t> picks_in(const Buffer& buffer) {
  require(buffer->len % sizeof(Pick) == 0 && u64(buffer->buf) % alignof(Pick) == 0);
  return {static_cast<Pick*>(buffer->buf), buffer->len / sizeof(Pick)};
}

// Python names a header by its record: (its bytes, rounds, may_step).
Header header_from(PyObject* record);
// Returns the fields of gpuzarr.format.header.Header, as a dict.
PyObject* describe(const Header& header);

// Sets the error of that class of gpuzarr.errors.
inline void set_error(const char* name, const std::exception& error) {
  PyObject* const errors = PyImport_ImportModule("gpuzarr.errors");
  PyObject* const kind = errors ? PyObject_GetAttrString(errors, name) : nullptr;
  if (kind) PyErr_SetString(kind, error.what());
  Py_XDECREF(kind);
  Py_XDECREF(errors);
}

// A function of the module, which turns C++'s exceptions into Python's.
template <PyObject* (*kWork)(PyObject* arguments)>
PyObject* function(PyObject*, PyObject* arguments) {
  try {
    return kWork(arguments);
  } catch (const PythonError&) {
  } catch (const CorruptStream& error) {
    set_error("CorruptStreamError", error);
  } catch (const UsageError& error) {
    set_error("UsageError", error);
  } catch (const NeedsUpgrade& error) {
    set_error("GPUZarrError", error);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  }
  return nullptr;
}

// Each list ends with an empty entry.
extern PyMethodDef kernel_functions[], rule_functions[], archive_functions[];

}  // namespace gpuzarr
