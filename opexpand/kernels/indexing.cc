// The kernels that read or make indices.
#include <cstring>
#include <functional>
#include <utility>

#include "opexpand/kernels/builtin.h"
#include "opexpand/kernels/strided_copy.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

// Reads an input of int32 or int64 indices.
class IndexReader {
 public:
  explicit IndexReader(const Call& call) : op_(call.op.name()), is_wide_(call.Input(1).dtype == DType::kInt64) {
    if (!kIndexTypes.contains(call.Input(1).dtype)) ThrowInvalid("{}: indices are {}", op_, call.Input(1).dtype);
  }

  // The index at this position, counted from the start of an axis of this size.
  int64_t operator()(const Buffers& buffers, int64_t position, int64_t size) const {
    const int64_t index = is_wide_ ? static_cast<const int64_t*>(buffers.inputs[1])[position]
                                   : static_cast<const int32_t*>(buffers.inputs[1])[position];
    if (index < -size || index >= size) Refuse(index, size);
    return index < 0 ? index + size : index;
  }

 private:
  [[noreturn]] void Refuse(int64_t index, int64_t size) const {
    ThrowInvalid("{}: index {} is out of range for an axis of size {}", op_, index, size);
  }

  std::string op_;
  bool is_wide_;
};

template <class T>
SizedKernel Gather(const Call& call) {
  const Ints sizes = call.Input(0).shape.sizes();
  const AroundAxis data(sizes, NormalizeAxis(call.op.Int("axis"), std::ssize(sizes)));
  const int64_t count = ElementCount(call.Input(1).shape.sizes());
  return {[data, count, read = IndexReader(call)](const Buffers& buffers) {
    ParallelFor(data.outer * count, data.inner * sizeof(T) + 8, [&](int64_t begin, int64_t end) {
      const T* source = static_cast<const T*>(buffers.inputs[0]) + begin / count * data.size * data.inner;
      T* target = static_cast<T*>(buffers.outputs[0]);
      for (int64_t i = begin, position = begin % count; i < end; ++i) {
        const int64_t index = read(buffers, position, data.size);
        if (data.inner == 1) {
          target[i] = source[index];
        } else {
          std::memcpy(target + i * data.inner, source + index * data.inner, data.inner * sizeof(T));
        }
        if (++position == count) {
          position = 0;
          source += data.size * data.inner;
        }
      }
    });
  }};
}

template <class T>
SizedKernel GatherElements(const Call& call) {
  const Ints sizes = call.Input(0).shape.sizes();
  const int64_t axis = NormalizeAxis(call.op.Int("axis"), std::ssize(sizes));
  Ints rows = call.Input(1).shape.sizes();
  bool fits = rows.size() == sizes.size();
  for (size_t i = 0; fits && i < sizes.size(); ++i) fits = i == axis || rows[i] <= sizes[i];
  if (!fits) {
    ThrowInvalid("GatherElements: indices of shape {} reach outside data of shape {}", call.Input(1).shape,
                 call.Input(0).shape);
  }
  Ints strides = DenseStrides(sizes);
  const int64_t axis_stride = std::exchange(strides[axis], 0);
  const int64_t columns = rows.back();
  rows.pop_back();
  return {[=, size = sizes[axis], read = IndexReader(call)](const Buffers& buffers) {
    ParallelFor(ElementCount(rows), columns * 16, [&](int64_t begin, int64_t end) {
      const int64_t column_stride = strides.back();
      for (int64_t row = begin; row < end; ++row) {
        const T* source = static_cast<const T*>(buffers.inputs[0]) + OffsetOf(row, rows, strides);
        T* target = static_cast<T*>(buffers.outputs[0]) + row * columns;
        for (int64_t c = 0; c < columns; ++c) {
          target[c] = source[c * column_stride + read(buffers, row * columns + c, size) * axis_stride];
        }
      }
    });
  }};
}

using Combiner = void (*)(const void* updates, void* target, int64_t count);

template <class T, auto kCombine>
void CombineAll(const void* updates, void* target, int64_t count) {
  T* values = static_cast<T*>(target);
  for (int64_t i = 0; i < count; ++i) values[i] = kCombine(values[i], static_cast<const T*>(updates)[i]);
}

template <class T>
struct Reductions {
  static T None(T /*old*/, T update) { return update; }
  static T Add(T old, T update) { return T(std::plus<Accumulator<T>>()(old, update)); }
  static T Mul(T old, T update) { return T(std::multiplies<Accumulator<T>>()(old, update)); }
  static T Max(T old, T update) { return IsAbove(update, old) ? update : old; }
  static T Min(T old, T update) { return update < old || IsNan(update) ? update : old; }
};

template <class T>
Combiner CombinerFor(const std::string& reduction) {
  if (reduction == "none") return CombineAll<T, Reductions<T>::None>;
  if (reduction == "add") return CombineAll<T, Reductions<T>::Add>;
  if (reduction == "mul") return CombineAll<T, Reductions<T>::Mul>;
  if (reduction == "max") return CombineAll<T, Reductions<T>::Max>;
  if (reduction == "min") return CombineAll<T, Reductions<T>::Min>;
  ThrowInvalid("ScatterND: reduction is '{}', not none, add, mul, max or min", reduction);
}

SizedKernel ScatterND(const Call& call) {
  const DType dtype = call.Input(0).dtype;
  const Ints sizes = call.Input(0).shape.sizes();
  Ints expected = call.Input(1).shape.sizes();
  if (expected.empty() || expected.back() > std::ssize(sizes)) {
    ThrowInvalid("ScatterND: indices of shape {} can't index data of shape {}", call.Input(1).shape,
                 call.Input(0).shape);
  }
  const int64_t depth = expected.back();
  expected.pop_back();
  const int64_t count = ElementCount(expected);
  const int64_t slice = ElementCount(std::span(sizes).subspan(depth));
  expected.insert(expected.end(), sizes.begin() + depth, sizes.end());
  if (call.Input(2).shape.sizes() != expected) {
    ThrowInvalid("ScatterND: updates have shape {}, not [{}]", call.Input(2).shape, Join(expected, ","));
  }
  const Combiner combine = Dispatch(dtype, [&]<class T>() { return CombinerFor<T>(call.op.String("reduction")); });
  return {[=, read = IndexReader(call)](const Buffers& buffers) {
    CopyBytes(buffers.inputs[0], buffers.outputs[0], ByteCount(dtype, sizes));
    const int64_t slice_bytes = slice * ByteWidth(dtype);
    // In order, on one thread, since an index may come twice.
    for (int64_t i = 0; i < count; ++i) {
      int64_t target = 0;
      for (int64_t axis = 0; axis < depth; ++axis) {
        target = target * sizes[axis] + read(buffers, i * depth + axis, sizes[axis]);
      }
      combine(Advance(buffers.inputs[2], i * slice_bytes), Advance(buffers.outputs[0], target * slice_bytes), slice);
    }
  }};
}

template <class T>
void FillRange(const Buffers& buffers, int64_t count) {
  // NOLINTBEGIN(bugprone-signed-char-misuse): int8 is a number here, so its sign must extend.
  const auto start = Accumulator<T>(*static_cast<const T*>(buffers.inputs[0]));
  const auto delta = Accumulator<T>(*static_cast<const T*>(buffers.inputs[2]));
  // NOLINTEND(bugprone-signed-char-misuse)
  for (int64_t i = 0; i < count; ++i) static_cast<T*>(buffers.outputs[0])[i] = T(start + Accumulator<T>(i) * delta);
}

SizedKernel Range(const Call& call) {
  const auto fill = Dispatch(call.Input(0).dtype, []<class T>() { return &FillRange<T>; });
  return {[fill, count = call.Output(0).shape.sizes().at(0)](const Buffers& buffers) { fill(buffers, count); }};
}

// Writes the flat positions of the first `count` elements that are not zero. `mask` leaves out a float's sign.
template <class T>
void FindNonZero(const void* data, int64_t size, uint64_t mask, int64_t* positions, int64_t count) {
  int64_t found = 0;
  for (int64_t i = 0; i < size && found < count; ++i) {
    if ((static_cast<const T*>(data)[i] & mask) != 0) positions[found++] = i;
  }
  if (found < count) ThrowInvalid("NonZero: found {} elements, but the result has room for {}", found, count);
}

SizedKernel NonZero(const Call& call) {
  const DType dtype = call.Input(0).dtype;
  const Ints sizes = call.Input(0).shape.sizes();
  const int64_t count = call.Output(0).shape.sizes().at(1);
  const uint64_t mask = IsFloat(dtype) ? (uint64_t{1} << (BitWidth(dtype) - 1)) - 1 : ~uint64_t{0};
  const auto find = DispatchWidth(ByteWidth(dtype), []<class T>() { return &FindNonZero<T>; });
  return {[=](const Buffers& buffers) {
    auto* indices = static_cast<int64_t*>(buffers.outputs[0]);
    find(buffers.inputs[0], ElementCount(sizes), mask, indices, count);
    // The first row holds what is left of each flat position, as the axes are peeled off from the last.
    for (int64_t axis = std::ssize(sizes) - 1; axis > 0; --axis) {
      for (int64_t i = 0; i < count; ++i) {
        indices[axis * count + i] = indices[i] % sizes[axis];
        indices[i] /= sizes[axis];
      }
    }
  }};
}

}  // namespace

void RegisterIndexingKernels(KernelRegistry& kernels) {
  for (const DType dtype : kComputeTypes.ToVector()) {
    DispatchWidth(ByteWidth(dtype), [&]<class T>() {
      kernels.Add("Gather", {dtype}, Unprepared(Gather<T>));
      kernels.Add("GatherElements", {dtype}, Unprepared(GatherElements<T>));
    });
  }
  kernels.Add("ScatterND", kComputeTypes, Unprepared(ScatterND));
  kernels.Add("Range", kNumericTypes, Unprepared(Range));
  kernels.Add("NonZero", kComputeTypes, Unprepared(NonZero));
}

}  // namespace opexpand::inline internal
