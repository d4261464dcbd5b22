// Walks a sliding window over one channel of an image, in runs that a simple loop can take.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "opexpand/infer/window.h"

namespace opexpand::inline internal {

class WindowWalk {
 public:
  // Both shapes are whole: batch, channels, then at least one spatial axis.
  WindowWalk(const Window& window, const Ints& input_sizes, const Ints& output_sizes);

  // Outputs `output + i`, for i below `count`, each see input `input + i * step()` at this tap of the kernel.
  // All three positions are flat.
  struct Run {
    int64_t tap;
    int64_t input;
    int64_t output;
    int64_t count;
  };

  int64_t step() const { return axes_.back().stride; }
  int64_t input_size() const { return input_size_; }
  int64_t output_size() const { return output_size_; }

  // Padding is skipped. Each output meets its taps in row-major order.
  template <class Visit>
  void ForEachRun(const Visit& visit) const {
    Walk(0, {}, visit);
  }

 private:
  struct Axis {
    int64_t input;
    int64_t output;
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t pad;
  };

  template <class Visit>
  void Walk(size_t depth, Run outer, const Visit& visit) const {
    if (depth + 1 == axes_.size()) {
      const Axis& axis = axes_.back();
      for (const Run& run : row_runs_) {
        visit(Run{outer.tap * axis.kernel + run.tap, outer.input * axis.input + run.input,
                  outer.output * axis.output + run.output, run.count});
      }
      return;
    }
    const Axis& axis = axes_[depth];
    for (int64_t output = 0; output < axis.output; ++output) {
      const int64_t start = output * axis.stride - axis.pad;
      const auto [first, last] = StepsInside(start, axis.dilation, axis.kernel, axis.input);
      for (int64_t tap = first; tap < last; ++tap) {
        Walk(depth + 1,
             {outer.tap * axis.kernel + tap, outer.input * axis.input + start + tap * axis.dilation,
              outer.output * axis.output + output},
             visit);
      }
    }
  }

  // The range of i below `count` for which start + i * step lies in [0, size).
  static std::pair<int64_t, int64_t> StepsInside(int64_t start, int64_t step, int64_t count, int64_t size);

  std::vector<Axis> axes_;
  std::vector<Run> row_runs_;  // Along the last axis alone.
  int64_t input_size_;
  int64_t output_size_;
};

}  // namespace opexpand::inline internal
