#include "opexpand/cli/surgery_options.h"

#include <charconv>

#include "opexpand/cli/options.h"

namespace opexpand::cli {
namespace {

constexpr std::string_view kConnectionForm = "OUTPUT=INPUT";

std::vector<double> ParseNumbers(std::string text, std::string_view option) {
  std::erase(text, ' ');
  std::vector<double> numbers;
  for (size_t begin = 0; !text.empty() && begin <= text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    const auto [stop, error] = std::from_chars(text.data() + begin, text.data() + end, numbers.emplace_back());
    if (error != std::errc() || stop != text.data() + end) {
      ThrowInvalid("{} takes a number, or one for each channel as A,B,C, not '{}'", option, text);
    }
    begin = end + 1;
  }
  return numbers;
}

}  // namespace

void SurgeryOptions::Declare(Arguments& arguments) {
  arguments.Option("--batch", "N|NAME", request_.batch,
                   "Make a model with a fixed batch take N rows, or with a name any number");
  arguments.Option("--pixels", "INPUT", request_.pixels, "Make this input take frames: uint8, with the channels last");
  arguments.Option("--mean", "A,B,C", mean_, "The model gets (pixel - mean) / std, in units of 0 to 255 (default: 0)");
  arguments.Option("--std", "A,B,C", std_dev_, "See --mean (default: 1)");
  arguments.Flag("--bgr", request_.bgr, "Reverse the frame's channels first");
  arguments.Option("--then", "FILE", request_.then, "Append this model");
  arguments.Option("--connect", std::string(kConnectionForm), connections_,
                   "Feed an input of that model (default: by name, or else by position)");
}

SurgeryRequest SurgeryOptions::Parse() const {
  SurgeryRequest request = request_;
  for (const std::string& each : connections_) {
    request.connect.push_back(SplitAssignment(each, "--connect", kConnectionForm));
  }
  request.mean = ParseNumbers(mean_, "--mean");
  request.std_dev = ParseNumbers(std_dev_, "--std");
  return request;
}

}  // namespace opexpand::cli
