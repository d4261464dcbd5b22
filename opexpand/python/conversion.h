// Converts between C++'s values and Python's, and makes functions of the one callable from the other.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <typeinfo>
#include <vector>

#include "opexpand/ir/attribute.h"
#include "opexpand/python/object.h"

namespace opexpand::python {

template <class T>
struct Conversion;

template <class T>
T FromPython(const Object& object) {
  return Conversion<T>::From(object);
}

template <class T>
Object ToPython(const T& value) {
  return Conversion<T>::To(value);
}

template <class... Items>
Object TupleOf(const Items&... items) {
  return Object(PyTuple_Pack(sizeof...(items), ToPython(items).get()...));
}

template <class... Arguments>
Object Invoke(const Object& function, const Arguments&... arguments) {
  return CallWith(function, TupleOf(arguments...));
}

// Of any iterable but a text.
std::vector<Object> ItemsOf(const Object& object);

// A type that has its conversions in a source file.
#define OPEXPAND_CONVERTS(Type)             \
  template <>                               \
  struct Conversion<Type> {                 \
    static Type From(const Object& object); \
    static Object To(const Type& value);    \
  }

OPEXPAND_CONVERTS(Object);
OPEXPAND_CONVERTS(bool);
OPEXPAND_CONVERTS(int);
OPEXPAND_CONVERTS(int64_t);
OPEXPAND_CONVERTS(float);
OPEXPAND_CONVERTS(double);
OPEXPAND_CONVERTS(std::string);
OPEXPAND_CONVERTS(DType);
// NumPy's array, whose elements are not copied; None for no tensor.
OPEXPAND_CONVERTS(Tensor);
OPEXPAND_CONVERTS(Attribute);

template <class T>
struct Conversion<std::optional<T>> {
  static std::optional<T> From(const Object& object) {
    return object.is_none() ? std::nullopt : std::optional(FromPython<T>(object));
  }
  static Object To(const std::optional<T>& value) { return value ? ToPython(*value) : Object::Borrowed(Py_None); }
};

template <class T>
struct Conversion<std::vector<T>> {
  static std::vector<T> From(const Object& object) {
    std::vector<T> values;
    for (const Object& item : ItemsOf(object)) values.push_back(FromPython<T>(item));
    return values;
  }
  static Object To(const std::vector<T>& values) {
    Object list(PyList_New(0));
    for (const T& value : values) {
      if (PyList_Append(list.get(), ToPython(value).get()) != 0) ThrowPythonError();
    }
    return list;
  }
};

template <class A, class B>
struct Conversion<std::pair<A, B>> {
  static std::pair<A, B> From(const Object& object) {
    const std::vector<Object> items = ItemsOf(object);
    if (items.size() != 2) ThrowTypeError("a pair", object);
    return {FromPython<A>(items[0]), FromPython<B>(items[1])};
  }
  static Object To(const std::pair<A, B>& pair) { return TupleOf(pair.first, pair.second); }
};

template <class Key, class T, class Order>
struct Conversion<std::map<Key, T, Order>> {
  static std::map<Key, T, Order> From(const Object& object) {
    std::map<Key, T, Order> map;
    for (const Object& item : ItemsOf(Object(PyMapping_Items(object.get())))) {
      map.insert(FromPython<std::pair<Key, T>>(item));
    }
    return map;
  }
  static Object To(const std::map<Key, T, Order>& map) {
    return Invoke(Object::Borrowed(reinterpret_cast<PyObject*>(&PyDict_Type)),
                  std::vector<std::pair<Key, T>>(map.begin(), map.end()));
  }
};

// A handle, which Python only passes back.
template <class T>
struct Conversion<std::shared_ptr<T>> {
  using Pointer = std::shared_ptr<T>;
  static Pointer* In(PyObject* capsule) {
    return static_cast<Pointer*>(PyCapsule_GetPointer(capsule, typeid(T).name()));
  }
  static Pointer From(const Object& object) {
    if (PyCapsule_IsValid(object.get(), typeid(T).name()) == 0) ThrowTypeError("one of opexpand's handles", object);
    return *In(object.get());
  }
  static Object To(const Pointer& pointer) {
    return Object(PyCapsule_New(new Pointer(pointer), typeid(T).name(), [](PyObject* capsule) { delete In(capsule); }));
  }
};

class Module {
 public:
  explicit Module(Object module) : module_(std::move(module)) {}

  // The function takes its arguments by position.
  template <class Function>
  void Define(const char* name, Function function) {
    DefineTyped(name, std::function(std::move(function)));
  }

 private:
  using Body = std::function<Object(const std::vector<Object>& arguments)>;

  template <class Result, class... Parameters>
  void DefineTyped(const char* name, std::function<Result(Parameters...)> function) {
    Add(name, sizeof...(Parameters), [function = std::move(function)](const std::vector<Object>& arguments) {
      [[maybe_unused]] auto next = arguments.begin();
      // Braces convert them in order.
      std::tuple<std::decay_t<Parameters>...> converted{FromPython<std::decay_t<Parameters>>(*next++)...};
      if constexpr (std::is_void_v<Result>) {
        std::apply(function, converted);
        return Object::Borrowed(Py_None);
      } else {
        return ToPython(std::apply(function, converted));
      }
    });
  }
  void Add(const char* name, size_t parameters, Body body);

  Object module_;
};

}  // namespace opexpand::python
