// What quantising is asked for, and what it tells its user.
#pragma once

#include <algorithm>
#include <map>

#include "opexpand/accuracy/report.h"

namespace opexpand {

// The width of the activations. kAuto widens what must be, to reach a signal-to-noise ratio.
enum class Quantization { kInt8, kInt16, kAuto };

// "int8", "int16" or "auto". Throws for another name.
Quantization QuantizationNamed(std::string_view name);
std::string ToString(Quantization mode);

struct QuantizationReport {
  // A transform, with the ratio of the worst output before and after it.
  struct Step {
    std::string name;
    double before_db = 0;
    double after_db = 0;
    bool kept = false;
  };
  struct WideTensor {
    std::string name;
    double gain_db = 0;  // By an estimate from each tensor's own noise.
  };

  int64_t given_samples = 0;
  int64_t calibration_samples = 0;
  int64_t held_out_samples = 0;
  std::vector<OutputAccuracy> outputs;  // On those that were held out.
  double min_snr_db = 0;
  std::map<int, double> work;  // The share of the multiply-adds, by the bits of their wider factor: 8, 16 or 32.
  std::vector<Step> steps;
  std::vector<WideTensor> widened;

  bool accepted() const {
    return std::ranges::all_of(outputs, [&](const OutputAccuracy& output) { return output.snr_db >= min_snr_db; });
  }
};

}  // namespace opexpand
