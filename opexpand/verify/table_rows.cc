#include "opexpand/verify/table_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace opexpand::inline internal {
namespace {

struct Lookup {
  std::string indices;
  const onnx::TensorProto* table;
};

// Those along the first axis of a constant.
std::vector<Lookup> LookupsOf(const SourceModel& model) {
  std::vector<Lookup> lookups;
  const auto is_other_axis = [](const onnx::AttributeProto& given) { return given.name() == "axis" && given.i() != 0; };
  for (const onnx::NodeProto& node : model.graph().node()) {
    for (const auto [indices, table] : model.SignatureOf(node).traits.lookups) {
      if (std::max(indices, table) >= node.input_size() || std::ranges::any_of(node.attribute(), is_other_axis)) {
        continue;
      }
      if (const onnx::TensorProto* constant = model.ConstantOf(node.input(static_cast<int>(table)))) {
        lookups.push_back({node.input(static_cast<int>(indices)), constant});
      }
    }
  }
  return lookups;
}

int64_t MostChangedRow(const Tensor& a, const Tensor& b) {
  const int64_t width = a.element_count() / a.sizes()[0];
  const size_t row_bytes = a.bytes().size() / a.sizes()[0];
  std::pair<double, int64_t> worst = {0, 0};
  for (int64_t row = 0; row < a.sizes()[0]; ++row) {
    if (std::memcmp(&a.bytes()[row * row_bytes], &b.bytes()[row * row_bytes], row_bytes) == 0) continue;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      const double change = std::abs(a.DoubleAt(i) - b.DoubleAt(i));
      if (!(change <= worst.first)) worst = {change, row};
    }
  }
  return worst.second;
}

}  // namespace

std::vector<ChangedRow> ChangedRows(const SourceModel& original, const SourceModel& rewritten) {
  std::vector<ChangedRow> rows;
  const std::vector<Lookup> twins = LookupsOf(rewritten);
  for (const auto& [indices, table] : LookupsOf(original)) {
    for (const Lookup& twin : twins) {
      const bool is_alike =
          table->data_type() == twin.table->data_type() && std::ranges::equal(table->dims(), twin.table->dims());
      if (!is_alike || original.HashOf(*table) == rewritten.HashOf(*twin.table)) continue;
      const Tensor contents = original.Read(*table);
      if (!IsCompute(contents.dtype()) || contents.rank() == 0 || contents.element_count() == 0) continue;
      const Cone cone = original.ConeOf({indices});
      Strings inputs;
      std::ranges::copy_if(cone.frontier, std::back_inserter(inputs), [&](const std::string& input) {
        const ValueFact& fact = original.facts()[input];
        return fact.from_data && IsInteger(fact.type.dtype);
      });
      if (!inputs.empty()) rows.push_back({std::move(inputs), MostChangedRow(contents, rewritten.Read(*twin.table))});
    }
  }
  return rows;
}

}  // namespace opexpand::inline internal
