// The options that append a model, add a batch and take pixels; see docs/surgery.md.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace opexpand {

struct SurgeryRequest {
  std::string then;                                          // The path of a model to append.
  std::vector<std::pair<std::string, std::string>> connect;  // An output, and the input of that model which it feeds.
  std::string batch;                                         // A number of rows, or a name for any number.
  std::vector<std::string> pixels;                           // The inputs that become frames.
  // In units of 0 to 255: one number, or one for each channel in the model's order.
  std::vector<double> mean;
  std::vector<double> std_dev;
  bool bgr = false;
};

}  // namespace opexpand
