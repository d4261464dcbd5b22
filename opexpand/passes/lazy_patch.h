// A patch that reads whichever values of the graph its builder turns out to need.
#pragma once

#include <map>

#include "opexpand/expander/rewriter.h"
#include "opexpand/ir/readers.h"

namespace opexpand::inline internal {

bool IsLegal(const Graph& patch, const Legality& legality);

class LazyPatch {
 public:
  explicit LazyPatch(Rewriter& rewriter) : rewriter_(rewriter), e(rewriter.context().ops, rewriter.context().infer) {}

  const Graph& graph() const { return rewriter_.graph(); }
  // Value() for kNoValue.
  Value Read(ValueId value);
  // The node that gives the value, past any Identity, if it is of that op.
  const Node* Producer(ValueId value, std::string_view op = "") const;

  // Puts what `build` emits in the place of the node's one output. Does nothing if it declines. With a
  // legality, the constants are folded first, and all that is left must be legal.
  static bool TryReplace(Rewriter& rewriter, NodeId node, const std::string& rule,
                         const std::function<Value(LazyPatch&)>& build, const Legality& legality = nullptr);

 private:
  Rewriter& rewriter_;
  ValueIds operands_;
  std::map<ValueId, Value> inputs_;

 public:
  Emitter e;
};

}  // namespace opexpand::inline internal
