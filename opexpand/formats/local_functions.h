// The functions that a model defines, checked so that inlining them ends, and soon. Private to formats/.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

// Borrows the model.
class LocalFunctions {
 public:
  // Throws if the graph calls a function that is recursive, nests too deep or inlines to too many nodes.
  explicit LocalFunctions(const onnx::ModelProto& model);

  // Null unless the node calls one.
  const onnx::FunctionProto* Find(const onnx::NodeProto& node) const;

 private:
  struct Cost {
    int64_t nodes = 0;
    int depth = 0;
  };

  Cost CostOf(const Repeated<onnx::NodeProto>& nodes, int depth);
  Cost CostOf(const onnx::FunctionProto& function, int depth);

  // By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const onnx::FunctionProto*> functions_;
  std::map<const onnx::FunctionProto*, std::optional<Cost>> costs_;  // Nullopt while it is being counted.
};

}  // namespace opexpand::inline internal
