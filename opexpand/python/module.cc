// The entry point of the extension opexpand._native.
#include "opexpand/python/bindings.h"
#include "opexpand/toolkit/version.h"

// Python derives the name from the module's.
// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier)
PyMODINIT_FUNC PyInit__native() {
  using namespace opexpand::python;
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "opexpand._native", nullptr, -1};
  try {
    Object object(PyModule_Create(&definition));
    PrepareForShutdown();
    Module module(object);
    module.Define("version", [] { return std::string(OPEXPAND_VERSION); });
    DefineCommands(module);
    DefineRegistration(module);
    DefineEmitter(module);
    return object.Release();
  } catch (const PythonError&) {
    SetPythonError();
    return nullptr;
  }
}
