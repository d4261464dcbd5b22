// Rules, which expand an op into others, and their registry. A file of rules needs no other header.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/emitter/emitter.h"
#include "opexpand/ir/model.h"

namespace opexpand {

// The node that a rule expands: its attributes, with the signature's defaults, and its inputs as values.
class Op : public Operation {
 public:
  Op(const Operation& op, Values inputs, Values captures, std::vector<bool> wanted)
      : Operation(op), inputs_(std::move(inputs)), captures_(std::move(captures)), wanted_(std::move(wanted)) {}

  bool Has(size_t index) const { return index < inputs_.size() && inputs_[index].present(); }
  // Value() if absent, which can be passed on as an absent input.
  Value Input(size_t index) const { return Has(index) ? inputs_[index] : Value(); }
  Operand InputOr(size_t index, Operand fallback) const { return Has(index) ? Operand(inputs_[index]) : fallback; }
  const Values& Inputs() const { return inputs_; }
  // To pass to Emitter::Inline with one of the op's subgraphs.
  const Values& Captures() const { return captures_; }

  size_t output_count() const { return wanted_.size(); }
  // Whether anything uses that output. A rule may return Value() for the others, or leave them off the end.
  bool Wants(size_t index) const { return index < wanted_.size() && wanted_[index]; }

 private:
  Values inputs_;
  Values captures_;
  std::vector<bool> wanted_;
};

// The axes of x from `first` to the last.
Ints AxesFrom(int64_t first, Value x);

using RuleBody = std::function<Values(Emitter& e, const Op& op)>;

// What an op gives for these inputs, by a means that owes nothing to its rules. An absent input is no tensor.
using OpReference = std::function<std::vector<Tensor>(const Operation& op, const std::vector<Tensor>& inputs)>;

struct Rule {
  std::string op;
  std::string name;
  RuleBody body;
  std::string location;  // "file.cc:12".
  std::string provider;  // The plugin or rule file that it came from; empty if built in.
  int priority = 0;
  bool compute_in_float32 = false;
  bool keeps_op = false;
  std::string approximation;  // How it falls short of float32 rounding; empty if it does not.
  Strings samples;
  int opset = kBaseOpset;
  bool only_if_preferred = false;
  bool bears_float16 = false;

  // "Softmax/shifted".
  std::string id() const { return op + "/" + name; }

  // 16-bit float inputs are widened, and outputs narrow to their signature's types.
  Rule& ComputeInFloat32();
  // The rule emits its own op in another form, and is used only where that form is legal as it stands.
  Rule& KeepsOp();
  // No value within it is much larger than its inputs and results. A target that computes in float16 tries it first.
  Rule& BearsFloat16();
  // Higher goes first; rules of one priority go in the order of registration. Built-in rules have 0 or less.
  Rule& Priority(int new_priority);
  Rule& Preferred() { return Priority(1); }
  // The rule is used only where approximations are allowed.
  Rule& Approximate(std::string how);
  // The rule is wrong on some values, as `how` says. No option allows it; only a target that prefers it by name does.
  Rule& Assumes(std::string how);
  // The rule knows what ONNX has added to its op up to that opset. It is never given a newer form.
  Rule& WrittenFor(int newest_opset);
  // A use of the op for the rule tester, shared by all the op's rules; one isn't needed where inputs of one shape and
  // default attributes make sense. It is a graph in ONNX text, in which the type T stands for each dtype that the op
  // takes, and a named dim for several sizes:  "(T[n,3] x) => (y) <int64[1] axes = {1}> { y = ReduceL2(x, axes) }".
  // Comment lines give inputs that can't be random, and outputs where ONNX Runtime can't: "# y = [1.5, 2]".
  Rule& Sample(std::string text);
};

class RuleRegistry {
 public:
  explicit RuleRegistry(OpRegistry& ops) : ops_(ops) {}

  // Declares an op that ONNX lacks, beside its rules.
  OpSignature& Declare(std::string_view op) { return ops_.Declare(op); }
  // Throws if the op is not declared, or has a rule of this name: then with both locations.
  Rule& Add(std::string_view op, std::string_view name, RuleBody body,
            std::source_location where = std::source_location::current());

  // As Rule::Sample, also for an op that has only a kernel.
  void AddSample(std::string_view op, std::string text);
  // For the rule tester, which gives it floats in float64.
  void SetReference(std::string_view op, OpReference reference);
  // A user may have declared an op before opexpand did. Then that declaration wins, and the op's rules so far go.
  void MakeProvisional(const std::string& op);

  // Those of AddSample(), then those of the op's rules.
  Strings SamplesFor(std::string_view op) const;
  // Null if none was set.
  OpReference ReferenceFor(std::string_view op) const;
  // In the order to try them.
  std::vector<const Rule*> RulesFor(std::string_view op) const;
  // The ops that have rules, sorted.
  Strings Ops() const;
  const OpRegistry& ops() const { return ops_; }
  // Recorded in each rule that is added from now on.
  void SetProvider(std::string provider) { provider_ = std::move(provider); }
  // The same for Rule::WrittenFor().
  void SetOpset(int opset) { opset_ = opset; }

 private:
  OpRegistry& ops_;
  std::map<std::string, std::deque<Rule>, std::less<>> rules_;
  std::map<std::string, Strings, std::less<>> samples_;
  std::map<std::string, OpReference, std::less<>> references_;
  std::string provider_;
  int opset_ = kBaseOpset;
};

}  // namespace opexpand
