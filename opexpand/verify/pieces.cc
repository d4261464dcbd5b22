#include "opexpand/verify/pieces.h"

#include <unordered_map>

#include "opexpand/ir/error.h"
#include "opexpand/ops/op_versions.h"

namespace opexpand::inline internal {
namespace {

// Spells one side of a piece, so that equal text means an equal computation. Names don't count.
class Speller {
 public:
  // `weights` numbers the large constants of both sides by their contents.
  Speller(const SourceModel& model, const Piece& piece, std::vector<size_t>& weights)
      : model_(model), weights_(weights) {
    for (const std::string& input : piece.inputs) {
      names_[input] = Format("in{}:{}", names_.size(), model.facts()[input].type.dtype);
    }
  }

  std::string Spell(const Cone& cone, const Strings& outputs) {
    std::string text;
    for (const int index : cone.nodes) {
      const onnx::NodeProto& node = model_.graph().node(index);
      text += Op(node);
      for (const std::string& input : node.input()) text += input.empty() ? "," : Name(input) + ",";
      const Strings& operands = model_.OperandsOf(index);
      const auto present = std::ranges::count_if(node.input(), [](const std::string& input) { return !input.empty(); });
      for (size_t i = present; i < operands.size(); ++i) text += Format("{}={},", operands[i], Name(operands[i]));
      for (const std::string& output : node.output()) {
        text += output.empty() ? "-" : names_.try_emplace(output, Format("v{}", count_++)).first->second;
      }
      text += ";";
    }
    for (const std::string& output : outputs) text += Name(output) + ",";
    return text;
  }

  const std::set<size_t>& own_weights() const { return own_weights_; }

 private:
  std::string Op(const onnx::NodeProto& node) const {
    const std::string name = OpName(node.domain(), node.op_type());
    const OpHistory* history = PlainDomain(node.domain()).empty() ? FindOpHistory(name) : nullptr;
    const OpVersion* version = history != nullptr ? history->At(model_.opset()) : nullptr;
    std::set<std::string> parts;
    for (onnx::AttributeProto attribute : node.attribute()) {
      attribute.clear_doc_string();
      parts.insert(attribute.SerializeAsString());
      if (attribute.has_g()) version = nullptr;
    }
    // What it means then depends on all that the model imports and defines.
    if (version == nullptr) {
      for (const auto& function : model_.proto().functions()) parts.insert(function.SerializeAsString());
      for (const auto& import : model_.proto().opset_import()) {
        const bool matters =
            history != nullptr || import.domain() == node.domain() || !model_.proto().functions().empty();
        if (matters) parts.insert(import.SerializeAsString());
      }
    }
    return Format("{}:{}:{}<{:x}>", name, node.overload(), version != nullptr ? version->since : 0,
                  std::hash<std::string>()(Join(parts)));
  }

  std::string Name(const std::string& value) {
    constexpr int64_t kFewElements = 16;
    const onnx::TensorProto* constant = model_.ConstantOf(value);
    if (constant == nullptr) return names_.at(value);
    const size_t hash = model_.HashOf(*constant);
    const Ints sizes(constant->dims().begin(), constant->dims().end());
    if (ElementCount(sizes) <= kFewElements) return Format("#{:x}", hash);
    if (std::ranges::count(weights_, hash) == 0) weights_.push_back(hash);
    own_weights_.insert(hash);
    return Format("w{}:{}[{}]", std::ranges::find(weights_, hash) - weights_.begin(), constant->data_type(),
                  Join(sizes));
  }

  const SourceModel& model_;
  std::vector<size_t>& weights_;
  std::set<size_t> own_weights_;
  std::unordered_map<std::string, std::string> names_;
  int count_ = 0;
};

void Identify(Piece& piece, const SourceModel& original, const SourceModel& rewritten) {
  std::vector<size_t> weights;
  Speller first(original, piece, weights);
  Speller second(rewritten, piece, weights);
  const std::string before = first.Spell(piece.original, piece.outputs);
  const std::string after = second.Spell(piece.rewritten, piece.outputs);
  piece.identical = before == after;
  if (piece.identical) return;
  piece.form = before + "=>" + after;
  for (const std::string& input : piece.inputs) {
    const ValueFact& fact = original.facts()[input];
    piece.form += Format("{}{}{}{}{}", fact.type, rewritten.facts()[input].type, fact.from_data, fact.from_layout,
                         fact.is_parameter);
    // Such an input is as good as a constant.
    if (!fact.from_data) piece.form += fact.type.elements ? Join(*fact.type.elements) : input;
  }
  // Weights that both sides share can't make them differ.
  piece.key = piece.form;
  if (first.own_weights() != second.own_weights()) piece.key += Join(weights);
}

}  // namespace

SourceModel WithTakenBranches(SourceModel model) {
  for (int index = 0; index < model.graph().node_size(); ++index) {
    const onnx::NodeProto& node = model.graph().node(index);
    if (!IsIf(node)) continue;
    const std::optional<Ints> condition = model.facts()[node.input(0)].type.ints();
    if (condition && condition->size() == 1) {
      model = model.WithBranch(index--, condition->front() != 0 ? "then_branch" : "else_branch");
    }
  }
  return model;
}

Cutter::Cutter(SourceModel original, SourceModel rewritten)
    : original_(std::move(original)),
      rewritten_(std::move(rewritten)),
      order_(original_.ConeOf(original_.outputs()).nodes) {
  std::vector<bool> is_live(rewritten_.graph().node_size());
  for (const int index : rewritten_.ConeOf(rewritten_.outputs()).nodes) is_live[index] = true;
  for (size_t place = 0; place < order_.size(); ++place) {
    for (const std::string& output : original_.graph().node(order_[place]).output()) {
      const int twin = rewritten_.ProducerOf(output);
      if (twin >= 0 && is_live[twin] && CanCutAt(output)) cuts_[output] = static_cast<int>(place);
    }
  }
}

bool Cutter::CanCutAt(const std::string& value) const {
  const Abstract& a = original_.facts()[value].type;
  const Abstract& b = rewritten_.facts()[value].type;
  const auto both_in = [&](DTypeSet types) { return types.contains(a.dtype) && types.contains(b.dtype); };
  const bool carries_bytes = a.dtype == DType::kUInt8 && (b.dtype == DType::kFloat32 || b.dtype == DType::kInt32);
  return ((a.dtype == b.dtype && IsCompute(a.dtype)) || both_in(kFloatTypes) || both_in(kIndexTypes) ||
          carries_bytes) &&
         Both(a.shape, b.shape);
}

bool Cutter::Join(const std::string& value, int merges) {
  if (cuts_.erase(value) == 0) return false;
  joined_[value] = merges;
  return true;
}

std::string Cutter::OneSidedInput(const Piece& piece) const {
  std::string latest;
  for (const std::string& input : piece.inputs) {
    const bool is_one_sided =
        piece.original.read_contents.contains(input) != piece.rewritten.read_contents.contains(input);
    if (!is_one_sided || !IsCut(input) || !original_.facts()[input].from_data) continue;
    if (latest.empty() || cuts_.at(input) > cuts_.at(latest)) latest = input;
  }
  return latest;
}

Piece Cutter::PieceOf(Strings outputs) const {
  constexpr size_t kMostOpened = 32;
  std::set<std::string> opened;
  const auto stops = [&](const std::string& value) { return IsCut(value) && !opened.contains(value); };
  const auto walk = [&] {
    Piece piece = {.outputs = outputs,
                   .original = original_.ConeOf(outputs, stops),
                   .rewritten = rewritten_.ConeOf(outputs, stops)};
    piece.inputs = piece.original.frontier;
    for (const std::string& input : piece.rewritten.frontier) {
      if (std::ranges::count(piece.inputs, input) == 0) piece.inputs.push_back(input);
    }
    return piece;
  };
  Piece piece = walk();
  for (std::string input = OneSidedInput(piece); !input.empty() && piece.independent; input = OneSidedInput(piece)) {
    opened.insert(input);
    const bool gives_up = opened.size() > kMostOpened;
    if (gives_up) opened.clear();
    piece = walk();
    piece.independent = !gives_up;
  }
  for (const int index : piece.original.nodes) {
    for (const std::string& output : original_.graph().node(index).output()) {
      if (const auto found = joined_.find(output); found != joined_.end()) {
        piece.merges = std::max(piece.merges, found->second);
      }
    }
  }
  Identify(piece, original_, rewritten_);
  return piece;
}

std::vector<Piece> Cutter::Pieces() const {
  std::set<std::string> ends(original_.outputs().begin(), original_.outputs().end());
  std::vector<Piece> pieces;
  for (const int index : order_) {
    Strings outputs;
    for (const std::string& output : original_.graph().node(index).output()) {
      if (ends.erase(output) > 0 || IsCut(output)) outputs.push_back(output);
    }
    if (!outputs.empty()) pieces.push_back(PieceOf(std::move(outputs)));
  }
  for (const std::string& output : ends) pieces.push_back(PieceOf({output}));
  return pieces;
}

}  // namespace opexpand::inline internal
