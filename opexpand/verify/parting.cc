#include "opexpand/verify/parting.h"

#include "opexpand/verify/source_probe.h"

namespace opexpand::inline internal {
namespace {

bool IsDiscontinuous(const SourceModel& model, const onnx::NodeProto& node) {
  const OpTraits& traits = model.SignatureOf(node).traits;
  const auto is_real_data = [&](const std::string& value) {
    return IsFloat(model.facts()[value].type.dtype) && model.facts()[value].from_data;
  };
  const auto is_real = [&](const std::string& value) {
    return value.empty() || IsFloat(model.facts()[value].type.dtype);
  };
  // An op that picks among floats, and gives integers, jumps: a Cast, or a MaxPool with its indices.
  const bool gives_integers = (traits.contains(OpTrait::kCasts) || traits.contains(OpTrait::kSelects)) &&
                              !traits.contains(OpTrait::kReadsOnlyShape) &&
                              !std::ranges::all_of(node.output(), is_real);
  return traits.contains(OpTrait::kRoundsToGrid) || ((traits.contains(OpTrait::kDiscontinuous) || gives_integers) &&
                                                     std::ranges::any_of(node.input(), is_real_data));
}

}  // namespace

Parting FindParting(const Terms& terms, ModelPair& models, const Cutter& cutter, const Feeds& inputs,
                    const std::string& output) {
  constexpr double kLeap = 3;
  const SourceModel& original = cutter.original();
  const std::vector<int> cone = original.ConeOf({output}).nodes;
  const std::set<int> ancestors(cone.begin(), cone.end());
  std::vector<Piece> pieces = cutter.Pieces();
  std::erase_if(pieces, [&](const Piece& piece) { return !ancestors.contains(original.ProducerOf(piece.outputs[0])); });
  std::vector<Strings> wanted;
  wanted.reserve(pieces.size());
  for (const Piece& piece : pieces) wanted.push_back(piece.outputs);
  ProbedSource first(terms.host, original, models.rewritten().facts());
  ProbedSource second(terms.host, cutter.rewritten(), models.rewritten().facts());
  Probe expected(first, models.InputsOf(models.original(), inputs), wanted);
  Probe actual(second, models.InputsOf(models.rewritten(), inputs), wanted);
  ElementRules rules = models.RulesFor(output);
  rules.any_integer_type = true;
  const double far_apart = IsHalf(rules.precision) ? kFarApartInHalves : 1e-3;
  std::map<std::string, double> distances;
  bool has_leapt = false;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = pieces[i];
    const Feeds wanted_values = expected.At(i);
    const Feeds values = actual.At(i);
    double before = 0;
    for (const std::string& input : piece.inputs) before = std::max(before, distances[input]);
    Parting parting;
    const auto inspect = [&](const onnx::NodeProto& node) {
      parting.is_jump |= IsDiscontinuous(original, node);
      parting.is_random |= original.SignatureOf(node).effect == Effect::kRandom && !piece.identical;
    };
    for (const int index : piece.original.nodes) {
      inspect(original.graph().node(index));
      for (const auto& attribute : original.graph().node(index).attribute()) ForEachProto(attribute.g(), inspect);
    }
    std::optional<Parting> drift;
    for (const auto& [name, tensor] : wanted_values) {
      if (!values.contains(name)) continue;
      const ElementCheck check(name, values.at(name), tensor, rules);
      const double distance = distances[name] = check.distance();
      has_leapt |= distance > far_apart / kLeap && distance > kLeap * kLeap * before;
      if (check.matches()) continue;
      parting.value = name;
      parting.mismatch = check.Result().comparison.mismatch;
      if (parting.is_jump && !check.overflows() && (!IsFloat(tensor.dtype()) || distance > kLeap * before)) {
        return parting;
      }
      if (distance > far_apart) drift = {name, parting.mismatch, false, parting.is_random, !has_leapt};
    }
    if (drift) return *drift;
  }
  // No value is far apart, so the difference is at least as gradual as one that is.
  return {.value = output, .is_gradual = !has_leapt};
}

}  // namespace opexpand::inline internal
