// One node of a decoder, as those see it that give it fixed shapes.
#pragma once

#include <functional>

#include "opexpand/decoders/extents.h"

namespace opexpand::decoders {

// What stands for a value of the source.
struct Fixed {
  Value value;
  Layout layout;
  bool reads_counts = false;  // Within the rule that it comes from.
  // If it starts with the rows of a cache: that input's name, and all that follows them.
  std::string cache;
  Value new_rows;
};

// An emitter asks for all outputs up to the last, and an op may not know the type of one that its node leaves out.
class InferWithGaps : public ExpanderInfer {
 public:
  explicit InferWithGaps(const ExpanderInfer& infer) : infer_(infer) {}

  // Those outputs that this node leaves out get no type.
  const Node* model = nullptr;

  Abstracts Infer(const Call& call) const override;
  // Leaves out the outputs that got none.
  static void OpenGaps(Graph& graph);

 private:
  const ExpanderInfer& infer_;
};

class Step {
 public:
  // Gives the stand-in of a value. With `cleared`, the rows of that axis that are not filled hold zeros.
  using Lookup = std::function<Fixed(ValueId value, std::optional<int64_t> cleared)>;

  Step(Emitter& emitter, InferWithGaps& infer, const StepSizes& step_sizes, Counts& step_counts, const Graph& source,
       const Node& source_node, Lookup lookup)
      : e(emitter),
        sizes(step_sizes),
        counts(step_counts),
        graph(source),
        node(source_node),
        op(source_node.op),
        call(source.CallOf(source_node)),
        infer_(infer),
        lookup_(std::move(lookup)) {}

  Emitter& e;
  const StepSizes& sizes;
  Counts& counts;
  const Graph& graph;  // Inferred, with the two numbers as symbols.
  const Node& node;
  const Operation& op;
  const Call call;

  // A result depends on what it reads by these.
  Fixed Read(ValueId value, std::optional<int64_t> cleared = {});
  Value Input(size_t index) { return call.Has(index) ? Read(node.inputs[index]).value : Value(); }
  Values Inputs();
  bool reads_counts() const { return reads_counts_; }

  Layout LayoutOf(size_t input) const { return lookup_(node.inputs[input], {}).layout; }
  // Of an output. An axis that is made of several is laid out as in the operand that has it too.
  Layout ResultLayout(size_t output = 0) const;
  // Declines unless inference knows them.
  const Dims& Elements(size_t input) const;
  Ints Constants(size_t input) const;

  Fixed Giving(Value value) const { return {value, ResultLayout()}; }
  // The node itself, on these inputs.
  Values Again(const Values& inputs);
  std::vector<Fixed> Repeated(const Values& inputs);

 private:
  InferWithGaps& infer_;
  Lookup lookup_;
  bool reads_counts_ = false;
};

// Each gives nullopt for an op that is not its kind, and declines a use of one that it can't fix.
using Treatment = std::optional<std::vector<Fixed>>;
Treatment FixMovement(Step& step);
Treatment FixIndexing(Step& step);
Treatment FixArithmetic(Step& step);

}  // namespace opexpand::decoders
