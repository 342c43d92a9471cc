// The Python module _gpuzarr_native.cpu, on the stable ABI. Only gpuzarr.format and
// gpuzarr.backends call it.
#include "objects.h"

namespace {

// Raise this, and INTERFACE_VERSION in gpuzarr/format/native.py, when a function here changes.
constexpr long kFunctionsVersion = 1;

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    "cpu",
    "gpuzarr's stream format and CPU kernels.",
    -1,
    nullptr,
    nullptr,
    nullptr,
    nullptr,
    nullptr,
};

}  // namespace

PyMODINIT_FUNC PyInit_cpu() {
  using namespace gpuzarr;
  PyObject* module = PyModule_Create(&definition);
  for (PyMethodDef* functions : {kernel_functions, rule_functions, archive_functions}) {
    if (module && PyModule_AddFunctions(module, functions)) Py_CLEAR(module);
  }
  const long version = 100 * kFunctionsVersion + kInterfaceVersion;
  if (module && PyModule_AddIntConstant(module, "INTERFACE_VERSION", version)) Py_CLEAR(module);
  return module;
}
