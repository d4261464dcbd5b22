#include "opexpand/python/arrays.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "opexpand/ir/error.h"

namespace opexpand::python {
namespace {

// NumPy's PyArrayInterface.
struct ArrayInterface {
  enum Flag { kContiguous = 0x1, kAligned = 0x100, kNativeOrder = 0x200, kWritable = 0x400 };

  int two = 2;
  int rank = 0;
  char kind = 'u';
  int width = 0;
  int flags = kAligned | kNativeOrder;
  const int64_t* sizes = nullptr;
  const int64_t* strides = nullptr;  // In bytes.
  const void* data = nullptr;
  PyObject* description = nullptr;
};

static_assert(sizeof(Py_intptr_t) == sizeof(int64_t));

// NumPy's letter for the type's kind; 0 for one that only an extension of NumPy has.
char KindOf(DType dtype) {
  if (!IsCompute(dtype) || dtype == DType::kBFloat16) return 0;
  return dtype == DType::kBool ? 'b' : IsFloat(dtype) ? 'f' : IsUnsigned(dtype) ? 'u' : 'i';
}

DType DTypeOf(const ArrayInterface& array) {
  static const std::vector<DType> kAll = kComputeTypes.ToVector();
  const auto found = std::ranges::find_if(
      kAll, [&](DType dtype) { return KindOf(dtype) == array.kind && std::cmp_equal(ByteWidth(dtype), array.width); });
  return found == kAll.end() ? DType::kUnknown : *found;
}

struct ArrayStorage : Storage {
  explicit ArrayStorage(Object owner) : array(Shared(std::move(owner))) {}
  std::shared_ptr<const Object> array;
};

// A decoder passes its caches to and fro for each token, so names are looked up once.
struct Names {
  Object array_struct = Object(PyUnicode_InternFromString("__array_struct__"));
  Object ndarray = Bridge("ndarray");
  Object view_array = Bridge("view_array");
};

// Not a static's initialiser, whose guard could deadlock with Python's lock.
const Names& TheNames() {
  static const Names* names = nullptr;
  if (names == nullptr) names = new Names;
  return *names;
}

// Nullopt unless it is dense, but for room along one axis. An unknown dtype stands for the array's own.
std::optional<Grown> ViewOf(const Object& object, DType dtype) {
  const Object capsule(PyObject_GetAttr(object.get(), TheNames().array_struct.get()));
  const auto* array = static_cast<const ArrayInterface*>(PyCapsule_GetPointer(capsule.get(), nullptr));
  if (array == nullptr) ThrowPythonError();
  if (dtype == DType::kUnknown) dtype = DTypeOf(*array);
  constexpr int kReadable = ArrayInterface::kAligned | ArrayInterface::kNativeOrder;
  if (dtype == DType::kUnknown || (array->flags & kReadable) != kReadable) return std::nullopt;
  Grown view;
  Ints whole(array->sizes, array->sizes + array->rank);
  int64_t bytes = array->width;
  for (int axis = array->rank - 1, inner = -1; axis >= 0; bytes *= whole[axis--]) {
    if (whole[axis] == 1 || (array->flags & ArrayInterface::kContiguous) != 0) continue;
    if (const int64_t stride = array->strides[axis]; stride != bytes) {
      if (view.has_room() || inner < 0 || stride < bytes || stride % array->strides[inner] != 0) return std::nullopt;
      view.axis = inner;
      view.length = std::exchange(whole[inner], stride / array->strides[inner]);
      bytes = stride;
    }
    inner = axis;
  }
  view.whole = {dtype,
                std::move(whole),
                std::make_shared<ArrayStorage>(object),
                {static_cast<const std::byte*>(array->data), static_cast<size_t>(bytes)}};
  return view;
}

// It keeps the elements alive for as long as NumPy keeps its capsule.
struct Shown : ArrayInterface {
  std::shared_ptr<const Storage> storage;
  Ints own_sizes;
  Ints own_strides;
};

}  // namespace

Grown Conversion<Grown>::From(const Object& object) {
  if (object.is_none()) return {};
  if (reinterpret_cast<PyObject*>(Py_TYPE(object.get())) == TheNames().ndarray.get()) {
    if (std::optional<Grown> view = ViewOf(object, DType::kUnknown)) return *std::move(view);
  }
  const auto [array, dtype] = FromPython<std::pair<Object, int64_t>>(Invoke(Bridge("dense_array"), object));
  return ViewOf(array, DTypeFromNumber(dtype)).value();
}

Object Conversion<Grown>::To(const Grown& value) {
  const Tensor& whole = value.whole;
  if (!whole) return Object::Borrowed(Py_None);
  if (BitWidth(whole.dtype()) < 8) ThrowUnsupported("NumPy can't hold a tensor of {} as it is stored", whole.dtype());
  auto shown = std::make_unique<Shown>(ArrayInterface(), whole.storage(), value.sizes(), DenseStrides(whole.sizes()));
  const char kind = KindOf(whole.dtype());
  shown->kind = kind != 0 ? kind : 'V';
  shown->rank = static_cast<int>(whole.rank());
  shown->width = static_cast<int>(ByteWidth(whole.dtype()));
  for (int64_t& stride : shown->own_strides) stride *= shown->width;
  if (!value.has_room()) shown->flags |= ArrayInterface::kWritable;
  shown->sizes = shown->own_sizes.data();
  shown->strides = shown->own_strides.data();
  shown->data = whole.data();
  const Object capsule(PyCapsule_New(static_cast<ArrayInterface*>(shown.get()), nullptr, [](PyObject* owner) {
    delete static_cast<Shown*>(static_cast<ArrayInterface*>(PyCapsule_GetPointer(owner, nullptr)));
  }));
  std::ignore = shown.release();
  return Invoke(TheNames().view_array, capsule, kind != 0 ? 0 : static_cast<int>(whole.dtype()));
}

Tensor Conversion<Tensor>::From(const Object& object) { return FromPython<Grown>(object).Dense(); }

Object Conversion<Tensor>::To(const Tensor& value) {
  // Bytes that others read too may be a constant's, or lie in a mapped file.
  const bool is_shared = value && value.storage().use_count() != 1;
  const Object array = ToPython(Grown{value});
  return is_shared ? Invoke(array.Attr("copy")) : array;
}

}  // namespace opexpand::python
