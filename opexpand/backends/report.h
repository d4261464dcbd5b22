// What is asked of a real backend, and what it was seen to do. docs/backends.md has the method.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "opexpand/ir/attribute.h"

namespace opexpand {

struct BackendRequest {
  std::string name;  // Of a built-in adapter, or the path of one, which ends in ".py".
  std::string python = "python3";
  std::string learn;              // A target file to write the findings to.
  std::string save_failure;       // A folder for the smallest model that the backend fails.
  std::optional<double> timeout;  // In seconds, for one question.
  std::optional<double> budget;   // In seconds, for the whole search.
  std::string save_compiled;      // A folder for the backend's own files, which only a rewrite writes.
};

// What a backend has built from a model.
struct CompiledFile {
  std::string name;
  std::string bytes;
};

// As the backend calls it, which need not be a node of the model.
struct CpuNode {
  std::string op;
  std::string name;
};

struct BackendReport {
  enum class Outcome {
    kRight,
    kTaken,  // By a backend that can't run a model.
    kWrong,
    kRejected,  // Or it crashed or hung.
  };

  std::string backend;  // With its version.
  Outcome outcome = Outcome::kRejected;
  std::string fault;  // The vendor's words, or the values that differ.
  std::string precision;
  std::string reference;  // What gave the expected values.
  int64_t samples = 0;
  double largest_error = 0;  // As a share of the largest value of its output.
  std::vector<CpuNode> on_cpu;
  Strings notes;

  int64_t questions = 0;
  int64_t cached_questions = 0;
  double seconds = 0;
  Strings lessons;  // What the backend showed, and the target did not say.

  // If it failed: the smallest part that does, in ONNX text, what happens to that, and where it was saved.
  std::string smallest_part;
  std::string smallest_fault;
  std::string saved_failure;

  bool knows_placement = false;        // If not, `on_cpu` says nothing.
  std::vector<CompiledFile> compiled;  // If they were asked for, and the backend is accepted.

  bool accepted() const { return outcome == Outcome::kRight || outcome == Outcome::kTaken; }
};

Strings BuiltinBackendNames();

}  // namespace opexpand
