// Prints the samples of the built-in rules as ONNX text, each followed by a zero byte. They seed the fuzzers.
#include <iostream>

#include "opexpand/testing/rule_cases.h"
#include "tests/support/support.h"

int main() {
  using namespace opexpand;
  const Toolkit& toolkit = test::SharedToolkit();
  for (const std::string& name : toolkit.rules().Ops()) {
    const auto op = toolkit.ops().Get(name);
    for (const std::string& sample : SamplesOf(name, toolkit.rules())) {
      const DType dtype = DTypesToTry(sample, *op, toolkit.ops()).front();
      test::ErrorOf([&] { std::cout << TypedSample(sample, *op, dtype, toolkit.ops()).text() << '\0'; });
    }
  }
}
