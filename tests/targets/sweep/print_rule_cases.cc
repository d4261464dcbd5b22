// Prints the samples of the built-in rules for tools/sweep, at each of their sizes: the op's name on a line, the case
// in ONNX text with its inputs, and a zero byte.
#include <algorithm>
#include <iostream>

#include "opexpand/testing/rule_cases.h"
#include "tests/support/support.h"

int main() {
  using namespace opexpand;
  const Toolkit& toolkit = test::SharedToolkit();
  for (const std::string& name : toolkit.rules().Ops()) {
    const auto op = toolkit.ops().Get(name);
    for (const std::string& text : SamplesOf(name, toolkit.rules())) {
      for (const DType dtype : DTypesToTry(text, *op, toolkit.ops())) {
        if (dtype != DType::kFloat32 && dtype != DType::kInt64 && dtype != DType::kBool) continue;
        const TypedSample sample(text, *op, dtype, toolkit.ops());
        if (!sample.HoldsStatedValues()) continue;
        for (const DimSizes& sizes : sample.Sizes()) {
          if (std::ranges::any_of(sizes, [](const auto& size) { return size.second == 0; })) continue;
          std::cout << name << '\n' << CaseText(sample, sample.Inputs(sizes)) << '\0';
        }
      }
    }
  }
}
