// A graph, with what a model file says around it.
#pragma once

#include <map>
#include <string>

#include "opexpand/ir/graph.h"

namespace opexpand {

// The default domain's opsets that opexpand writes. It reads from 1 on. Ops are held as the newest one spells them.
inline constexpr int kOldestOpset = 11;
inline constexpr int kNewestOpset = 29;
// What a model, rule, kernel or target is taken to be written for if it names no opset. It never rises.
inline constexpr int kBaseOpset = 27;

struct DimBounds {
  int64_t min = 0;
  int64_t max = Dim::kUnbounded;
  bool operator==(const DimBounds&) const = default;
};

// By the name of a dim of the model's inputs.
using NamedBounds = std::map<std::string, DimBounds>;

struct Model {
  Graph graph;
  int opset = kBaseOpset;                   // Of the default domain: the one that was read, and will be written.
  std::map<std::string, int> other_opsets;  // By domain. A domain that is used but not listed is written as version 1.
  int64_t ir_version = 0;                   // As read. The writer picks one that suits the opset and the contents.
  // Kept apart from the graph's dims, so that they can never justify a rewrite. Stored as metadata.
  NamedBounds bounds;
  Opaque extras;                   // Producer, doc string, metadata and the like.
  bool has_external_data = false;  // As read. It is then written so too.
};

// The names of the dynamic dims of the graph's inputs, in order of first use.
Strings DimNames(const Graph& graph);

// What the file calls an input's dim: its symbol, or a placeholder such as "-1", which makes it equal to no other.
std::string DimLabel(const GraphValue& input, int64_t axis);

// Fixes each named dim whose bounds are one size, and records the other bounds. Throws if no input has such a dim, or
// the new bounds contradict the recorded ones. Types must be inferred again afterwards.
void SetDims(Model& model, const NamedBounds& dims);

// A copy of the graph whose inputs' dims carry the model's bounds, to be inferred and shown.
Graph GraphWithBounds(const Model& model);

}  // namespace opexpand
