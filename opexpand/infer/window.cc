#include "opexpand/infer/window.h"

#include <algorithm>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

// Keeps every product of two attributes far from overflow.
constexpr int64_t kLargestAttribute = int64_t{1} << 30;

Ints Checked(const char* name, Ints values, size_t length, int64_t least) {
  if (values.size() != length) ThrowInvalid("{} is [{}], but needs {} values", name, Join(values, ","), length);
  if (std::ranges::any_of(values, [&](int64_t value) { return value < least || value > kLargestAttribute; })) {
    ThrowInvalid("{} is [{}], but each must be from {} to {}", name, Join(values, ","), least, kLargestAttribute);
  }
  return values;
}

// An empty list counts as an absent one, as in ONNX Runtime.
Ints ListOrDefault(const Operation& op, const char* name, size_t length, int64_t least) {
  Ints values = op.IntListOr(name, {});
  return values.empty() ? Ints(length, least) : Checked(name, std::move(values), length, least);
}

AutoPad ReadAutoPad(const Operation& op) {
  const std::string mode = op.HasAttr("auto_pad") ? op.String("auto_pad") : "";
  if (mode.empty() || mode == "NOTSET") return AutoPad::kNotSet;
  if (mode == "VALID") return AutoPad::kValid;
  if (mode == "SAME_UPPER") return AutoPad::kSameUpper;
  if (mode == "SAME_LOWER") return AutoPad::kSameLower;
  ThrowInvalid("auto_pad is '{}', not NOTSET, VALID, SAME_UPPER or SAME_LOWER", mode);
}

bool IsSame(AutoPad mode) { return mode == AutoPad::kSameUpper || mode == AutoPad::kSameLower; }

}  // namespace

Window Window::Of(const Operation& op, Ints kernel) {
  const size_t rank = kernel.size();
  Window window{.kernel = Checked("the kernel's shape", std::move(kernel), rank, 1),
                .strides = ListOrDefault(op, "strides", rank, 1),
                .dilations = ListOrDefault(op, "dilations", rank, 1),
                .pads = ListOrDefault(op, "pads", 2 * rank, 0),
                .auto_pad = ReadAutoPad(op),
                .ceil_mode = op.IntOr("ceil_mode", 0) != 0};
  if (window.auto_pad != AutoPad::kNotSet) window.pads.assign(2 * rank, 0);
  return window;
}

Dim Window::OutputSize(int64_t axis, const Dim& input) const {
  const int64_t stride = strides[axis];
  if (IsSame(auto_pad)) return CeilDiv(input, stride).Clamped(0, Dim::kUnbounded);
  const Dim slack = input + (pads[axis] + pads[axis + rank()] - Extent(axis));
  // Under ceil_mode, a window that would start in the padding after the input is dropped.
  const Dim count =
      ceil_mode ? Min(CeilDiv(slack, stride) + 1, CeilDiv(input + pads[axis], stride)) : FloorDiv(slack, stride) + 1;
  if (count.max() < 0) {
    ThrowInvalid("a window of {} does not fit spatial axis {}, of size {}", Extent(axis), axis, input);
  }
  return count.Clamped(0, Dim::kUnbounded);
}

std::pair<Dim, Dim> Window::Padding(int64_t axis, const Dim& input) const {
  if (!IsSame(auto_pad)) return {pads[axis], pads[axis + rank()]};
  const int64_t most = Extent(axis) - 1;
  const Dim total = strides[axis] == 1
                        ? Dim(most)
                        : Max((OutputSize(axis, input) - 1) * strides[axis] + Extent(axis) - input, 0).Clamped(0, most);
  const Dim smaller = FloorDiv(total, 2);
  const Dim larger = CeilDiv(total, 2);
  return auto_pad == AutoPad::kSameUpper ? std::pair(smaller, larger) : std::pair(larger, smaller);
}

Ints Window::PadsFor(const Ints& spatial_sizes) const {
  Ints result(pads.size());
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const auto [before, after] = Padding(axis, spatial_sizes[axis]);
    result[axis] = before.size();
    result[axis + rank()] = after.size();
  }
  return result;
}

}  // namespace opexpand::inline internal
