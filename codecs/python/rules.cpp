// The module's functions that apply the rules of codecs/stream: headers, steps and rounding.
#include <cmath>

#include "../cpu/threads.h"
#include "../stream/grid.h"
#include "../stream/step.h"
#include "objects.h"

namespace gpuzarr {
namespace {

#define GPUZARR_NAME(E) #E,
constexpr const char* kKernelNames[] = {GPUZARR_ELEMENTS(GPUZARR_NAME)};
#undef GPUZARR_NAME

const ArrayType& type_from(unsigned code) {
  require(find_type(code));
  return *find_type(code);
}

PyObject* new_header(PyObject* arguments) {
  const DefaultFloatRules rules;
  Settings settings;
  unsigned code, mode;
  int big_endian, transposed, rounds, may_step;
  PyObject *shape, *keep, *limits;
  unpack(arguments, "IOddIOOpppp", &code, &shape, &settings.abs_error, &settings.pointwise_error,
         &mode, &keep, &limits, &big_endian, &transposed, &rounds, &may_step);
  require(mode <= u32(Mode::kArchive));
  settings.mode = Mode(mode);
  settings.keep = vector_of(keep, PyFloat_AsDouble);
  if (limits != Py_None) {
    const std::vector<double> pair = vector_of(limits, PyFloat_AsDouble);
    settings.limits = {pair.at(0), pair.at(1)};
  }
  Header header = make_header(type_from(code), vector_of(shape, count_from), settings, may_step);
  header.big_endian = big_endian, header.transposed = transposed, header.rounds = rounds;
  return describe(header);
}

PyObject* parsed_header(PyObject* record) { return describe(header_from(record)); }

PyObject* dense_header(PyObject* record) { return describe(header_from(record).dense()); }

PyObject* length_of_header(PyObject* start) {
  const Buffer bytes(start, PyBUF_SIMPLE);
  return PyLong_FromSize_t(header_length(bytes.bytes(), bytes->len));
}

PyObject* check_stream_length(PyObject* arguments) {
  PyObject* record;
  u64 stream_bytes;
  unpack(arguments, "OK", &record, &stream_bytes);
  check_length(header_from(record), stream_bytes);
  return Py_NewRef(Py_None);
}

PyObject* raise_damage(PyObject* arguments) {
  u64 verdict;
  unpack(arguments, "K", &verdict);
  throw_damage(verdict);
}

PyObject* step_of_grid(PyObject* arguments) {
  const DefaultFloatRules rules;
  double abs_error;
  unsigned code;
  unpack(arguments, "dI", &abs_error, &code);
  return PyFloat_FromDouble(grid_step(abs_error, type_from(code)));
}

template <double (*kRound)(double, FloatFormat)>
PyObject* rounded(PyObject* arguments) {
  const DefaultFloatRules rules;
  double value;
  FloatFormat format;
  unpack(arguments, "d(iii)", &value, &format.digits, &format.least_exponent, &format.overflow);
  return PyFloat_FromDouble(kRound(value, format));
}

PyObject* ranked_value(PyObject* arguments) {
  const DefaultFloatRules rules;
  i64 rank;
  FloatFormat format;
  unpack(arguments, "L(iii)", &rank, &format.digits, &format.least_exponent, &format.overflow);
  return PyFloat_FromDouble(value_of_rank(rank, format));
}

PyObject* range_share(PyObject* arguments) {
  const DefaultFloatRules rules;
  double share, least, most;
  unpack(arguments, "ddd", &share, &least, &most);
  const bool are_finite = std::isfinite(share) && std::isfinite(least) && std::isfinite(most);
  if (!are_finite || share < 0 || least > most) throw std::invalid_argument("this is no range");
  return PyFloat_FromDouble(share_of_range(share, least, most));
}

}  // namespace

Header header_from(PyObject* record) {
  const char* bytes;
  Py_ssize_t size;
  int rounds, may_step;
  unpack(record, "y#pp", &bytes, &size, &rounds, &may_step);
  const DefaultFloatRules rules;
  Header header = parse_header(reinterpret_cast<const u8*>(bytes), size);
  header.rounds = rounds, header.may_step |= may_step;
  return header;
}

PyObject* describe(const Header& header) {
  const DefaultFloatRules rules;
  Object fields(PyDict_New());
  const auto set = [&](const char* name, PyObject* value) {
    if (PyDict_SetItemString(fields.get(), name, Object(value).get())) throw PythonError{};
  };
  const auto counts = [](const auto& numbers) {
    return tuple_of(numbers, PyLong_FromUnsignedLongLong).release();
  };
  const Plan plan = make_plan(header);
  const Bytes encoded = header.encode(), stepped = header.stepped().encode();
  set("element", PyLong_FromLong(header.type->code));
  set("shape", counts(header.shape));
  set("merged", counts(header.tiling.merged));
  set("tile_shape", counts(header.tiling.tile_shape));
  set("coding", PyLong_FromLong(long(header.mode)));
  set("bound", PyFloat_FromDouble(header.bound));
  set("is_pointwise", PyBool_FromLong(header.is_pointwise));
  set("floor", PyFloat_FromDouble(header.floor));
  set("step", PyFloat_FromDouble(header.step));
  set("keep", tuple_of(header.keep, PyFloat_FromDouble).release());
  set("limits", header.limits ? Py_BuildValue("dd", header.limits->low, header.limits->high)
                              : Py_NewRef(Py_None));
  set("big_endian", PyBool_FromLong(header.big_endian));
  set("transposed", PyBool_FromLong(header.transposed));
  set("has_steps", PyBool_FromLong(header.has_steps));
  set("rounds", PyBool_FromLong(header.rounds));
  set("may_step", PyBool_FromLong(header.may_step));
  set("version", PyLong_FromLong(header.version()));
  set("view", counts(header.view()));
  set("tile_counts", counts(header.tile_counts()));
  set("tile_count", PyLong_FromUnsignedLongLong(plan.tile_count));
  set("index_words", PyLong_FromUnsignedLongLong(header.index_bytes() / 4));
  set("least_stream_bytes",
      PyLong_FromUnsignedLongLong(encoded.size() + header.least_body_bytes()));
  set("kernel", PyUnicode_FromString(kKernelNames[plan.element]));
  set("encoded", new_bytes(encoded.data(), encoded.size()));
  set("stepped", new_bytes(stepped.data(), stepped.size()));
  set("plan", new_bytes(&plan, sizeof plan));
  return fields.release();
}

PyMethodDef rule_functions[] = {
    {"make_header", function<new_header>, METH_VARARGS,
     "(type, shape, abs_error, pointwise_error, mode, keep, limits, big endian, transposed, "
     "rounds, may step) -> its fields"},
    {"parse_header", function<parsed_header>, METH_O, "(header's record) -> its fields"},
    {"dense_header", function<dense_header>, METH_O, "(record) -> its fields in the dense mode"},
    {"header_length", function<length_of_header>, METH_O, "(a stream's first bytes) -> a length"},
    {"check_length", function<check_stream_length>, METH_VARARGS, "(record, the stream's bytes)"},
    {"raise_damage", function<raise_damage>, METH_VARARGS, "(verdict)"},
    {"grid_step", function<step_of_grid>, METH_VARARGS, "(abs_error, type) -> the step"},
    {"round_down", function<rounded<round_down>>, METH_VARARGS, "(value, precision) -> a float"},
    {"round_up", function<rounded<round_up>>, METH_VARARGS, "(value, precision) -> a float"},
    {"round_nearest", function<rounded<round_nearest>>, METH_VARARGS,
     "(value, precision) -> a float"},
    {"value_of_rank", function<ranked_value>, METH_VARARGS, "(rank, precision) -> a float"},
    {"share_of_range", function<range_share>, METH_VARARGS, "(share, least, most) -> a bound"},
    {},
};

}  // namespace gpuzarr
