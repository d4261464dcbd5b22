// What a backend accepts: ops with their limits, and demands on the whole graph. Read from TOML; see docs/targets.md.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/ir/model.h"
#include "opexpand/target/op_limits.h"

namespace opexpand {

// What holds for every node, whatever its op.
struct GraphDemands {
  bool static_shapes = false;
  bool explicit_broadcasts = false;
  std::optional<int64_t> max_rank;
  // Tensors of a lower rank are constants, or are only reshaped.
  std::optional<int64_t> min_rank;
  // Types that must not occur inside the graph, with those to use instead. The graph's inputs and outputs keep theirs.
  TypeMap replaced_types;
  // Types that only the graph's inputs and outputs may have.
  DTypeSet boundary_types;
  // No constant's name is another tensor's without its final "_1", "_2" and so on.
  bool safe_names = false;
  bool computed_outputs = false;  // No output of floats is just an input.
  bool empty_tensors = true;      // Whether a computed tensor may have an axis of size 0.
  bool external_data = true;      // Whether it reads weights from a file beside the model.
  bool casts_byte_inputs = true;  // If not, a DequantizeLinear makes floats of an input of uint8.
  bool pinned_layouts = false;    // An Identity keeps a converter from transposing an input or output.
};

// What is known of one exact form of a node. It outranks what the target says of the op.
struct FormRuling {
  // Such a form is legal where no rule can do without it, as one that falls back to the CPU is.
  bool last_resort = false;
  std::string reason;
};

struct QuantizationScheme;

class Target {
 public:
  // One of the files in targets/, which are compiled in. Throws for another name.
  static Target Builtin(std::string_view name);
  static Strings BuiltinNames();
  static std::string_view BuiltinText(std::string_view name);
  // A built-in target, or the file at a path that ends in ".toml".
  static Target Load(const std::string& name_or_path, const OpRegistry& ops);
  // Checks the names of ops, attributes, inputs and outputs against `ops`. `path` names the target, and is where a
  // relative `extends` starts.
  static Target Parse(std::string_view toml, const std::string& path, const OpRegistry& ops);

  // A copy that is changed as by a file which extends it.
  Target Amended(std::string_view toml, const OpRegistry& ops) const;

  const std::string& name() const { return name_; }
  const std::string& description() const { return description_; }
  int opset_ceiling() const { return opset_ceiling_; }
  const GraphDemands& demands() const { return demands_; }
  const TypeMap& narrowed_types() const { return narrowed_types_; }
  // Rules that go before the others of their op, as "Gelu/quotient".
  const Strings& preferred_rules() const { return preferred_rules_; }
  // The type in which the backend computes all floats, whatever the file says; kUnknown if it follows the file.
  DType computes_in() const { return computes_in_; }
  // Rules whose nodes the backend fuses into one op, which is wide inside.
  const Strings& fused_rules() const { return fused_rules_; }
  // Null if the target does not say how it is quantised.
  const QuantizationScheme* quantization() const { return quantization_.get(); }
  bool rules_on_forms() const { return !forms_.empty(); }
  // Those that it was read from.
  const Strings& files() const { return files_; }
  // Whether some form of the op is legal.
  bool Has(const OpSignature& op) const;
  // The same, but not for a form that is a last resort: its op is as a rule no faster in another.
  bool MayHaveAnotherFormOf(const Call& call) const;
  // What the user should know, since it can't be told from the model: of the backend, then of the graph's ops.
  Strings NotesFor(const Graph& graph) const;

  // Why the backend refuses the node; nullopt if it accepts it. Constant and Identity are always legal.
  std::optional<std::string> WhyIllegal(const Call& call) const;
  // The same, overlooking the demands that passes meet after legalising.
  std::optional<std::string> WhyIllegalBeforeFitting(const Call& call) const;
  // Why the backend would get any expansion of the node wrong too; nullopt if one is worth trying.
  std::optional<std::string> WhyHopeless(const Call& call) const;

  // A node alone does not show where its weights come from. In the copy that this returns, an input that must be
  // weights need not be a constant if, in all of the graph's nodes, it is one or is dequantised from one.
  Target ForQuantized(const Graph& graph) const;

  // An attribute that the op lacks in that opset need not be stated.
  void SetOutputOpset(int opset);
  // Whether the forms that are a last resort count as legal. At first they don't.
  void Tolerate(bool tolerates) { tolerates_ = tolerates; }

  // Make an op illegal, or legal with no limits.
  void Expand(const std::string& op);
  void Keep(const std::string& op);

 private:
  friend class TargetReader;

  const FormRuling* RulingOn(const Call& call) const;
  std::optional<std::string> WhyIllegal(const Call& call, bool fitted) const;

  std::string name_;
  std::string description_;
  int opset_ceiling_ = kBaseOpset;
  bool has_standard_ops_ = false;
  GraphDemands demands_;
  TypeMap narrowed_types_;  // By the backend's importer.
  Strings notes_;
  Strings files_;
  // A node is legal if it meets any of its op's entries. With none, the op is illegal even if it is a standard one.
  std::map<std::string, std::vector<OpLimits>, std::less<>> ops_;
  // A node that meets any of its op's entries here is illegal.
  std::map<std::string, std::vector<OpLimits>, std::less<>> refused_;
  // Those of them that rule out the node's expansions too.
  std::map<std::string, std::vector<OpLimits>, std::less<>> hopeless_;
  std::map<std::string, std::map<std::string, FormRuling>, std::less<>> forms_;  // By op, then by FormText().
  std::set<std::string, std::less<>> kept_;
  std::set<std::string, std::less<>> expanded_;
  Strings preferred_rules_;
  DType computes_in_ = DType::kUnknown;
  Strings fused_rules_;
  std::shared_ptr<const QuantizationScheme> quantization_;
  bool tolerates_ = false;
};

}  // namespace opexpand
