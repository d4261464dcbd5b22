// What a backend accepts.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "opexpand/ir/model.h"

namespace opexpand {

class Target {
 public:
  // "core" keeps the primitives; "onnx" every standard op. Throws for another name.
  static Target Builtin(std::string_view name);

  const std::string& name() const { return name_; }
  int opset_ceiling() const { return opset_ceiling_; }

  // Why the backend refuses the node; nullopt if it accepts it. Constant and Identity are always legal.
  std::optional<std::string> WhyIllegal(const Call& call) const;

  // Make an op illegal, or legal with no limits.
  void Expand(const std::string& op);
  void Keep(const std::string& op);

 private:
  std::string name_;
  int opset_ceiling_ = kNewestOpset;
  bool keeps_standard_ops_ = false;
  std::set<std::string> kept_;
  std::set<std::string> expanded_;
};

}  // namespace opexpand
