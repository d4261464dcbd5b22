// What tests of whole models share. Link test_support.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/toolkit/toolkit.h"

namespace opexpand::test {

// With all that is built in.
const Toolkit& SharedToolkit();

// ONNX text. A graph alone, as "g (float[2] x) => (float[2] y) { y = Relu(x) }", gets a header that imports `opset`.
Model Parse(std::string_view text, int opset = 23);

// From JSON, as "[[1, 2], [3, NaN]]".
Tensor TensorOf(const std::string& json, DType dtype = DType::kFloat32);

// From the text of a target file, named "mine".
Target TargetOf(const std::string& toml);

// On the executor.
std::vector<Tensor> RunModel(const Model& model, const Feeds& inputs);

// Empty if the two match within the dtype's tolerance, so that EXPECT_EQ(Mismatch(a, b), "") shows how they don't.
std::string Mismatch(const Tensor& actual, const Tensor& expected);

// The names of the ops in a graph and its subgraphs.
std::set<std::string> OpsOf(const Graph& graph);

// The message of the Error that `body` throws; empty if it throws none.
std::string ErrorOf(const std::function<void()>& body);

std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, std::string_view contents);

}  // namespace opexpand::test
