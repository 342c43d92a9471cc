// The module's functions for the archive mode. Their `device` is the CPU, given as (instruction
// set, threads or 0, array, body or None), or else a DeviceBricks of gpuzarr/backends/archive.py.
#include <cstring>
#include <optional>

#include "../cpu/brick_device.h"
#include "../cpu/streams.h"
#include "objects.h"

namespace gpuzarr {
namespace {

template <class... Arguments>
Object call(PyObject* object, const char* method, const char* format, Arguments... arguments) {
  return Object(PyObject_CallMethod(object, method, format, arguments...));
}

Bytes bytes_from(PyObject* object) {
  const Buffer buffer(object, PyBUF_SIMPLE);
  return {buffer.bytes(), buffer.bytes() + buffer->len};
}

PyObject* new_box(const BatchBox& values) {
  const auto& [corner, shape] = values.box;
  return Py_BuildValue("K(KKKK)(III)", u64(values.array), corner[kZ], corner[kY], corner[kX],
                       corner[kComponent], shape[kZ], shape[kY], shape[kX]);
}

PyObject* new_run(const StoredRun& run) {
  return Py_BuildValue("KKK", u64(run.body), run.start, run.bytes);
}

PyObject* new_place(const PartPlace& place) {
  return Py_BuildValue("KK", u64(place.brick), place.start);
}

Object encoded(const Header& header) {
  const Bytes bytes = header.encode();
  return Object(new_bytes(bytes.data(), bytes.size()));
}

class PythonWave : public Wave {
 public:
  explicit PythonWave(Object wave) : wave_(std::move(wave)) {}

  void run(BrickStage stage, size_t brick, Brick& record) override {
    const Object before(new_bytes(&record, sizeof record));
    const Object after = call(wave_.get(), "run", "IKO", u32(stage), u64(brick), before.get());
    const Buffer buffer(after.get(), PyBUF_SIMPLE);
    require(buffer->len == sizeof record);
    std::memcpy(&record, buffer.bytes(), sizeof record);
    require(stage == kSurvey || is_valid(record));
  }

  std::vector<Bytes> encode(const Header& header, const std::vector<PartPlace>& parts) override {
    const Object places = tuple_of(parts, new_place);
    const Object bodies = call(wave_.get(), "encode", "OO", encoded(header).get(), places.get());
    return vector_of(bodies.get(), bytes_from);
  }

  bool decode(const Header& header, const std::vector<StoredRun>& bodies,
              const std::vector<PartPlace>& parts) override {
    const Object runs = tuple_of(bodies, new_run), places = tuple_of(parts, new_place);
    const Object are_intact =
        call(wave_.get(), "decode", "OOO", encoded(header).get(), runs.get(), places.get());
    return are_intact.get() == Py_True;
  }

 private:
  Object wave_;
};

// It codes one wave at a time, on the calling thread, which holds the GIL.
class PythonDevice : public BrickDevice {
 public:
  PythonDevice(PyObject* device, const Header& header)
      : device_(device), part_size_(header.type->part_size) {
    wave_values = count_from(Object(PyObject_GetAttrString(device, "wave_values")).get());
  }

  std::unique_ptr<Wave> start(const std::vector<BatchBox>& bricks) override {
    const Object sizes = tuple_of(bricks, [&](const BatchBox& brick) {
      return PyLong_FromUnsignedLongLong(layers_bytes(brick.box.values(), part_size_));
    });
    const Object boxes = tuple_of(bricks, new_box);
    return std::make_unique<PythonWave>(call(device_, "start", "OO", boxes.get(), sizes.get()));
  }

  u64 dense_body_bytes(const Header& header, const BatchBox& values) override {
    const Object box(new_box(values));
    return count_from(
        call(device_, "dense_body_bytes", "OO", encoded(header).get(), box.get()).get());
  }

  Bytes read(const StoredRun& run) override {
    return bytes_from(call(device_, "read", "(O)", Object(new_run(run)).get()).get());
  }

 private:
  PyObject* const device_;
  const u32 part_size_;
};

// The CPU as a `device`. Its array has that shape, and is written to if there is a body.
struct CpuArguments {
  CpuArguments(PyObject* device, const Header& header, const FourAxes& shape) {
    const char* isa;
    PyObject *array, *stored;
    unpack(device, "sIOO", &isa, &threads, &array, &stored);
    kernels = &kernels_named(isa);
    if (stored != Py_None) body.emplace(stored, PyBUF_SIMPLE);
    values.emplace(array, PyBUF_STRIDES | (body ? PyBUF_WRITABLE : 0));
    view = view_of(*values, shape.data(), header.type->part_size);
  }
  Processor processor() const { return {*kernels, threads}; }

  const Kernels* kernels;
  unsigned threads;
  std::optional<Buffer> values, body;
  View view;
};

// Returns `work(device)`. The CPU's body must have `body_bytes`, or be None if that is not given.
template <class Work>
auto on_device(PyObject* device, const Header& header, const FourAxes& shape,
               std::optional<u64> body_bytes, Work work) {
  require(header.has_bricks());
  if (!PyTuple_Check(device)) {
    PythonDevice other(device, header);
    return work(other);
  }
  const CpuArguments cpu(device, header, shape);
  require(cpu.body ? body_bytes == u64((*cpu.body)->len) : !body_bytes);
  return without_gil([&] {
    CpuBrickDevice own(cpu.processor(), header, cpu.view, cpu.body ? cpu.body->bytes() : nullptr);
    return work(own);
  });
}

// The sizes of the batch's streams or bodies. The CPU takes one array at a time.
std::vector<u64> sizes_from(PyObject* sizes, PyObject* device) {
  std::vector<u64> counts = vector_of(sizes, count_from);
  require(counts.size() == 1 || !PyTuple_Check(device));
  return counts;
}

PyObject* encode_whole(PyObject* arguments) {
  PyObject *record, *device;
  int is_lean;
  unpack(arguments, "OOp", &record, &device, &is_lean);
  const Header header = header_from(record);
  const CpuArguments cpu(device, header, header.view());
  EncodedStream stream =
      without_gil([&] { return EncodedStream(cpu.processor(), header, cpu.view, is_lean); });
  Object bytes(new_bytes(nullptr, stream.bytes()));
  u8* const out = room_in(bytes);
  without_gil([&] { stream.move_to(out); });
  return bytes.release();
}

PyObject* encode_batch(PyObject* arguments) {
  PyObject *record, *device, *sizes;
  unpack(arguments, "OOO", &record, &device, &sizes);
  const Header header = header_from(record);
  const std::vector<u64> dense_sizes = sizes_from(sizes, device);
  const auto streams = on_device(device, header, header.view(), {}, [&](BrickDevice& bricks) {
    return encode_archives(bricks, header, dense_sizes);
  });
  const auto joined = [](Pieces pieces) {
    if (pieces.empty()) return Py_NewRef(Py_None);
    Object stream(new_bytes(nullptr, total_bytes(pieces)));
    move_pieces(pieces, room_in(stream));
    return stream.release();
  };
  return tuple_of(streams, joined).release();
}

PyObject* decode_batch(PyObject* arguments) {
  PyObject *record, *device, *sizes;
  unpack(arguments, "OOO", &record, &device, &sizes);
  const Header header = header_from(record);
  const std::vector<u64> body_sizes = sizes_from(sizes, device);
  if (body_sizes.empty()) return Py_NewRef(Py_None);
  on_device(device, header, header.view(), body_sizes[0],
            [&](BrickDevice& bricks) { decode_archives(bricks, header, body_sizes); });
  return Py_NewRef(Py_None);
}

PyObject* find_picked(PyObject* arguments) {
  PyObject *record, *index, *picks;
  unpack(arguments, "OOO", &record, &index, &picks);
  const Buffer stored(index, PyBUF_SIMPLE), records(picks, PyBUF_WRITABLE);
  const auto [first, count] = picks_in(records);
  return PyLong_FromUnsignedLongLong(
      find_bricks(header_from(record), stored.bytes(), stored->len, first, count));
}

PyObject* decode_picked(PyObject* arguments) {
  PyObject *record, *device, *picks;
  u64 stored_bytes;
  FourAxes cover;
  unpack(arguments, "OOOK(KKKK)", &record, &device, &picks, &stored_bytes, &cover[kZ], &cover[kY],
         &cover[kX], &cover[kComponent]);
  const Header header = header_from(record);
  const Buffer records(picks, PyBUF_SIMPLE);
  const std::pair<Pick*, size_t> picked = picks_in(records);
  cover[kComponent] *= header.type->parts;
  on_device(device, header, cover, stored_bytes, [&](BrickDevice& bricks) {
    decode_bricks(bricks, header, picked.first, picked.second, stored_bytes, cover);
  });
  return Py_NewRef(Py_None);
}

}  // namespace

PyMethodDef archive_functions[] = {
    {"encode_stream", function<encode_whole>, METH_VARARGS,
     "(header's record, the CPU, is lean) -> the stream of bricks, or the dense one if no longer"},
    {"encode_archives", function<encode_batch>, METH_VARARGS,
     "(record, device, the dense streams' sizes) -> each stream, or None if it is no shorter"},
    {"decode_archives", function<decode_batch>, METH_VARARGS, "(record, device, bodies' sizes)"},
    {"find_bricks", function<find_picked>, METH_VARARGS,
     "(record, index, picks) -> the body's bytes"},
    {"decode_bricks", function<decode_picked>, METH_VARARGS,
     "(record, device, picks, the stored bytes' count, the cover's shape)"},
    {},
};

}  // namespace gpuzarr
