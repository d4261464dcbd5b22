// The kernels that move elements without looking at them, and so depend only on their width.
#include <algorithm>
#include <cstdlib>

#include "opexpand/infer/slice.h"
#include "opexpand/kernels/builtin.h"
#include "opexpand/kernels/strided_copy.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

// The contents of an input that decides the result's shape; empty if the input is absent.
Ints KnownInts(const Call& call, size_t index) {
  if (!call.Has(index)) return {};
  std::optional<Ints> values = call.Input(index).ints();
  if (!values) ThrowUnsupported("{}: the contents of input {} are not known", call.op.name(), index);
  return *std::move(values);
}

SizedKernel CopyAll(const Call& call) {
  const int64_t bytes = ByteCount(call.Input(0).dtype, call.Input(0).shape.sizes());
  if (bytes != ByteCount(call.Output(0).dtype, call.Output(0).shape.sizes())) {
    ThrowInvalid("{}: {} does not fit {}", call.op.name(), call.Input(0), call.Output(0));
  }
  return {[bytes](const Buffers& buffers) { CopyBytes(buffers.inputs[0], buffers.outputs[0], bytes); }};
}

SizedKernel ShapeOf(const Call& call) {
  const Ints sizes = call.Input(0).shape.sizes();
  const SliceRange range =
      ResolveSlice(std::ssize(sizes), call.op.IntOr("start", 0), call.op.IntOr("end", std::ssize(sizes)), 1);
  return {[sizes, range](const Buffers& buffers) {
    std::copy_n(sizes.begin() + range.start, range.count, static_cast<int64_t*>(buffers.outputs[0]));
  }};
}

// The output is the input, read from `offset` through `strides`.
SizedKernel CopyView(const Call& call, const Ints& strides, int64_t offset) {
  const int64_t width = ByteWidth(call.Input(0).dtype);
  const Ints sizes = call.Output(0).shape.sizes();
  return {[=, copy = StridedCopy(width, sizes, strides, DenseStrides(sizes))](const Buffers& buffers) {
    copy(Advance(buffers.inputs[0], offset * width), buffers.outputs[0]);
  }};
}

SizedKernel Transpose(const Call& call) {
  const Ints dense = DenseStrides(call.Input(0).shape.sizes());
  if (!call.op.HasAttr("perm")) return CopyView(call, Ints(dense.rbegin(), dense.rend()), 0);
  Ints strides;
  for (const int64_t axis : NormalizeAxes(call.op.IntList("perm"), std::ssize(dense))) strides.push_back(dense[axis]);
  return CopyView(call, strides, 0);
}

SizedKernel Slice(const Call& call) {
  const Ints sizes = call.Input(0).shape.sizes();
  const std::vector<SliceRange> ranges =
      ResolveSlices(sizes, KnownInts(call, 1), KnownInts(call, 2), KnownInts(call, 3), KnownInts(call, 4));
  Ints strides = DenseStrides(sizes);
  int64_t offset = 0;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    offset += ranges[axis].start * strides[axis];
    strides[axis] *= ranges[axis].step;
  }
  return CopyView(call, strides, offset);
}

SizedKernel Concat(const Call& call) {
  const int64_t width = ByteWidth(call.Input(0).dtype);
  const Ints sizes = call.Output(0).shape.sizes();
  const int64_t axis = NormalizeAxis(call.op.Int("axis"), std::ssize(sizes));
  const Ints strides = DenseStrides(sizes);
  std::vector<std::pair<StridedCopy, int64_t>> parts;
  int64_t offset = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Ints part = call.Input(i).shape.sizes();
    parts.emplace_back(StridedCopy(width, part, DenseStrides(part), strides), offset);
    offset += part.at(axis) * strides[axis] * width;
  }
  return {[parts = std::move(parts)](const Buffers& buffers) {
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i].first(buffers.inputs[i], Advance(buffers.outputs[0], parts[i].second));
    }
  }};
}

enum class PadMode { kConstant, kReflect, kEdge, kWrap };

PadMode PadModeOf(const std::string& name) {
  if (name == "constant") return PadMode::kConstant;
  if (name == "reflect") return PadMode::kReflect;
  if (name == "edge") return PadMode::kEdge;
  if (name == "wrap") return PadMode::kWrap;
  ThrowInvalid("Pad: mode is '{}', not constant, reflect, edge or wrap", name);
}

// Negative pads crop first; padding then repeats what is left, which is `kept` elements from `first` on.
struct PaddedAxis {
  int64_t size;    // Of the result.
  int64_t before;  // How many of those come before the kept ones.
  int64_t first;
  int64_t kept;
  int64_t stride;  // Of the input.

  // The input's index for one of the result, or -1 for the constant.
  int64_t SourceOf(int64_t index, PadMode mode) const {
    const int64_t position = index - before;
    if (position >= 0 && position < kept) return first + position;
    switch (mode) {
      case PadMode::kConstant: return -1;
      case PadMode::kEdge: return first + (position < 0 ? 0 : kept - 1);
      case PadMode::kWrap: return first + (position % kept + kept) % kept;
      case PadMode::kReflect: break;
    }
    const int64_t period = std::max<int64_t>(1, 2 * (kept - 1));
    const int64_t phase = std::abs(position) % period;
    return first + std::min(phase, period - phase);
  }
};

// Up to the last axis that is padded. That one's stride is the length of the blocks that move as a whole.
std::vector<PaddedAxis> PaddedAxes(const Call& call, PadMode mode) {
  const Ints sizes = call.Input(0).shape.sizes();
  const Ints strides = DenseStrides(sizes);
  const Ints padded_sizes = call.Output(0).shape.sizes();
  const Ints pads = KnownInts(call, 1);
  const int64_t rank = std::ssize(sizes);
  const Ints named = call.Has(3) ? NormalizeAxes(KnownInts(call, 3), rank) : AxisRange(0, rank);
  if (pads.size() != 2 * named.size()) ThrowInvalid("Pad: {} pads for {} axes", pads.size(), named.size());

  std::vector<PaddedAxis> axes;
  axes.reserve(rank);
  for (int64_t axis = 0; axis < rank; ++axis) axes.push_back({padded_sizes[axis], 0, 0, sizes[axis], strides[axis]});
  int64_t used = 0;
  for (size_t i = 0; i < named.size(); ++i) {
    const int64_t before = pads[i];
    const int64_t after = pads[named.size() + i];
    if (before == 0 && after == 0) continue;
    PaddedAxis& axis = axes[named[i]];
    const int64_t size = axis.kept;
    axis.before = std::clamp<int64_t>(before, 0, axis.size);
    axis.first = -std::clamp<int64_t>(before, -size, 0);
    axis.kept = std::max<int64_t>(0, size - axis.first + std::clamp<int64_t>(after, -size, 0));
    if (axis.kept == 0 && axis.size > 0 && mode != PadMode::kConstant) {
      ThrowInvalid("Pad: mode '{}' has no element to repeat along axis {}, of size {} with pads {} and {}",
                   call.op.String("mode"), named[i], size, before, after);
    }
    used = std::max(used, named[i] + 1);
  }
  axes.resize(used);
  return axes;
}

template <class T>
void PadRow(const T* source, T* target, const PaddedAxis& axis, PadMode mode, T constant) {
  const int64_t block = axis.stride;
  const auto pad = [&](int64_t begin, int64_t end) {
    if (mode == PadMode::kConstant) return std::fill(target + begin * block, target + end * block, constant);
    for (int64_t i = begin; i < end; ++i) {
      std::copy_n(source + axis.SourceOf(i, mode) * block, block, target + i * block);
    }
  };
  pad(0, axis.before);
  std::copy_n(source + axis.first * block, axis.kept * block, target + axis.before * block);
  pad(axis.before + axis.kept, axis.size);
}

template <class T>
SizedKernel Pad(const Call& call) {
  const PadMode mode = PadModeOf(call.op.String("mode"));
  std::vector<PaddedAxis> outer = PaddedAxes(call, mode);
  if (outer.empty()) return CopyAll(call);
  const PaddedAxis inner = outer.back();
  outer.pop_back();
  const int64_t row_size = inner.size * inner.stride;
  const int64_t rows = ElementCount(call.Output(0).shape.sizes()) / std::max<int64_t>(1, row_size);
  const bool has_constant = call.Has(2) && ElementCount(call.Input(2).shape.sizes()) > 0;
  return {[=](const Buffers& buffers) {
    const T constant = has_constant ? *static_cast<const T*>(buffers.inputs[2]) : T{0};
    ParallelFor(rows, row_size * sizeof(T) + 128, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        int64_t offset = 0;
        int64_t rest = row;
        for (auto axis = outer.rbegin(); axis != outer.rend() && offset >= 0; ++axis) {
          const int64_t index = axis->SourceOf(rest % axis->size, mode);
          offset = index < 0 ? -1 : offset + index * axis->stride;
          rest /= axis->size;
        }
        T* target = static_cast<T*>(buffers.outputs[0]) + row * row_size;
        if (offset < 0) {
          std::fill_n(target, row_size, constant);
        } else {
          PadRow(static_cast<const T*>(buffers.inputs[0]) + offset, target, inner, mode, constant);
        }
      }
    });
  }};
}

}  // namespace

void RegisterMovementKernels(KernelRegistry& kernels) {
  kernels.Add("Identity", kComputeTypes, Unprepared(CopyAll));
  kernels.Add("Reshape", kComputeTypes, Unprepared(CopyAll));
  kernels.Add("Shape", kComputeTypes, Unprepared(ShapeOf));
  kernels.Add("Transpose", kComputeTypes, Unprepared(Transpose));
  kernels.Add("Slice", kComputeTypes, Unprepared(Slice));
  kernels.Add("Concat", kComputeTypes, Unprepared(Concat));
  for (const DType dtype : kComputeTypes.ToVector()) {
    DispatchWidth(ByteWidth(dtype), [&]<class T>() { kernels.Add("Pad", {dtype}, Unprepared(Pad<T>)); });
  }
}

}  // namespace opexpand::inline internal
