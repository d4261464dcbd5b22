#include "opexpand/python/object.h"

#include <cerrno>
#include <chrono>
#include <ctime>
#include <new>

#include "opexpand/ir/error.h"
#include "opexpand/python/conversion.h"

namespace opexpand::python {
namespace {

// To take the lock may cost a thread 5 ms, so signals are looked for only this often.
constexpr std::chrono::milliseconds kPatience(100);

// It is asked for at each tile, where the exact time would show in a profile.
std::chrono::nanoseconds CoarseTime() {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void Raise(const char* type, const char* message) {
  PyErr_SetObject(Bridge(type).get(), ToPython(std::string(message)).get());
}

}  // namespace

Object::Object(PyObject* owned) : object_(owned) {
  if (owned == nullptr) ThrowPythonError();
}

std::shared_ptr<const Object> Shared(Object object) {
  return {new Object(std::move(object)), [](const Object* held) {
            const Locked lock;
            delete held;
          }};
}

Object Bridge(const char* name) {
  static PyObject* module = nullptr;
  if (module == nullptr) module = Object(PyImport_ImportModule("opexpand._bridge")).Release();
  return Object::Borrowed(module).Attr(name);
}

Object CallWith(const Object& function, const Object& arguments) {
  PyObject* result = nullptr;
  StopIfLeftBehind([&] { result = PyObject_CallObject(function.get(), arguments.get()); });
  return Object(result);
}

Locked::Locked() {
  StopIfLeftBehind([this] { state_ = PyGILState_Ensure(); });
}

Unlocked::~Unlocked() {
  StopIfLeftBehind([this] { PyEval_RestoreThread(state_); });
}

Unlocked::Unlocked()
    : check_([last = CoarseTime()]() mutable {
        const auto now = CoarseTime();
        if (now - last < kPatience && errno != EINTR) return;
        last = now;
        // On its way out, the thread ends its tasks and removes its temporary files.
        if (IsLeftBehind()) throw Interruption();  // NOLINT(bugprone-std-exception-baseclass): see Interruption.
        const Locked lock;
        errno = 0;
        if (PyErr_CheckSignals() != 0) ThrowPythonError();
      }) {}

void ThrowPythonError() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  Object exception(value);
  if (exception.HasAttr("_error_kind")) {
    throw Error(static_cast<ErrorKind>(FromPython<int>(exception.Attr("_error_kind"))),
                FromPython<std::string>(Object(PyObject_Str(value))));
  }
  PythonError error;
  error.exception = Shared(std::move(exception));
  throw error;  // NOLINT(bugprone-std-exception-baseclass): see Interruption.
}

void ThrowTypeError(const char* expected, const Object& given) {
  PyErr_Format(PyExc_TypeError, "expected %s, not %.80R", expected, given.get());
  ThrowPythonError();
}

void SetPythonError() try {
  try {
    throw;
  } catch (const PythonError& error) {
    PyObject* exception = error.exception->get();
    if (!error.node.empty()) Invoke(Bridge("note_node"), *error.exception, error.node);
    PyErr_Restore(PyObject_Type(exception), Py_NewRef(exception), PyException_GetTraceback(exception));
  } catch (const Error& error) {
    Raise(error.kind() == ErrorKind::kInvalid ? "InvalidError" : "UnsupportedError", error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    Raise("UnsupportedError", error.what());
  }
} catch (const PythonError& second) {
  // Such as another Ctrl-C.
  PyErr_Restore(PyObject_Type(second.exception->get()), Py_NewRef(second.exception->get()), nullptr);
}

}  // namespace opexpand::python
