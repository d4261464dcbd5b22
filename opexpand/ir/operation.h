// An op with its attributes, and that op applied to operands of known types.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/ir/signature.h"

namespace opexpand {

class Operation {
 public:
  Operation() = default;
  Operation(std::shared_ptr<const OpSignature> signature, Attributes attributes = {})
      : signature_(std::move(signature)), attributes_(std::move(attributes)) {}

  const std::string& name() const { return signature_->name; }
  const OpSignature& signature() const { return *signature_; }
  const OpTraits& traits() const { return signature_->traits; }
  bool Is(OpTrait trait) const { return traits().contains(trait); }
  // Those that the node spells out, without defaults.
  const Attributes& attributes() const { return attributes_; }
  Attributes& attributes() { return attributes_; }

  // The attribute or else its default; null if it has neither.
  const Attribute* Find(std::string_view attribute) const;
  bool HasAttr(std::string_view attribute) const { return Find(attribute) != nullptr; }
  // These throw if the attribute has no value, or one of another kind.
  int64_t Int(std::string_view attribute) const;
  bool Flag(std::string_view attribute) const { return Int(attribute) != 0; }
  float Float(std::string_view attribute) const;
  DType DTypeAttr(std::string_view attribute) const { return DTypeFromNumber(Int(attribute)); }
  const std::string& String(std::string_view attribute) const;
  const Tensor& TensorAttr(std::string_view attribute) const;
  const Graph& GraphAttr(std::string_view attribute) const;
  const Ints& IntList(std::string_view attribute) const;
  const Floats& FloatList(std::string_view attribute) const;
  const Strings& StringList(std::string_view attribute) const;
  // For attributes whose default depends on the inputs.
  int64_t IntOr(std::string_view attribute, int64_t fallback) const;
  Ints IntListOr(std::string_view attribute, Ints fallback) const;

  bool HasSubgraphs() const;
  // The signature's, or a stronger one from a node in a subgraph.
  Effect effect() const;

 private:
  template <class T>
  const T& Get(std::string_view attribute) const;

  std::shared_ptr<const OpSignature> signature_;
  Attributes attributes_;
};

// What inference, targets and kernels see of a node. It borrows all that it points to.
struct Call {
  const Operation& op;
  std::vector<const Abstract*> inputs;    // Null for an absent optional input.
  std::vector<const Abstract*> captures;  // The outer values that its subgraphs use.
  std::vector<const Abstract*> outputs;   // Null for an absent optional output. Inference reads only their presence.

  bool Has(size_t index) const { return index < inputs.size() && inputs[index] != nullptr; }
  bool HasOutput(size_t index) const { return index < outputs.size() && outputs[index] != nullptr; }
  // Throws if absent.
  const Abstract& Input(size_t index) const;
  const Abstract& Output(size_t index) const;
};

// Throws unless the call has the inputs, outputs and attributes that its signature asks for. Types are not checked.
void CheckArityAndAttributes(const Call& call);

// "Add(float32[2,3], float32[3])".
std::string ToString(const Call& call);

}  // namespace opexpand
