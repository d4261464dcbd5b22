// References to Python's objects, its exceptions and its lock. docs/architecture.md tells why on the C API.
#pragma once

#include <memory>
#include <utility>

#include <Python.h>

#include "opexpand/ir/interruption.h"
#include "opexpand/python/shutdown.h"

namespace opexpand::python {

// Owns a reference. Only a thread that holds the lock may copy or destroy one.
class Object {
 public:
  Object() = default;
  // Takes over the result of a call of the C API, and throws PythonError if that has failed.
  explicit Object(PyObject* owned);
  static Object Borrowed(PyObject* object) { return Object(Py_NewRef(object)); }
  Object(const Object& other) : object_(Py_XNewRef(other.object_)) {}
  Object(Object&& other) noexcept : object_(other.Release()) {}
  Object& operator=(Object other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_XDECREF(object_); }

  PyObject* get() const { return object_; }
  PyObject* Release() { return std::exchange(object_, nullptr); }
  bool is_none() const { return object_ == Py_None; }
  Object Attr(const char* name) const { return Object(PyObject_GetAttrString(object_, name)); }
  bool HasAttr(const char* name) const { return PyObject_HasAttrString(object_, name) != 0; }

 private:
  PyObject* object_ = nullptr;
};

// A reference that any thread may copy and destroy.
std::shared_ptr<const Object> Shared(Object object);

Object CallWith(const Object& function, const Object& arguments);

// A name from the module opexpand._bridge.
Object Bridge(const char* name);

class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

// Lets other threads run, and lets Ctrl-C end the work of this one.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  Working working_;
  InterruptionCheck check_;
  PyThreadState* state_ = PyEval_SaveThread();
};

// An exception of Python's on its way through C++.
struct PythonError : Interruption {
  std::shared_ptr<const Object> exception;
};

// Takes the exception that is set. One of opexpand's own becomes the Error that it stands for.
[[noreturn]] void ThrowPythonError();
[[noreturn]] void ThrowTypeError(const char* expected, const Object& given);
// In a catch block: sets Python's exception from the one that was caught.
void SetPythonError();

}  // namespace opexpand::python
