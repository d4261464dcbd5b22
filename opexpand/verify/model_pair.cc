#include "opexpand/verify/model_pair.h"

#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/formats/runtime_model.h"
#include "opexpand/ir/dispatch.h"
#include "opexpand/verify/disturbance.h"
#include "opexpand/verify/exact_products.h"

namespace opexpand::inline internal {
namespace {

DType InputType(const SourceModel& model, const std::string& name) {
  const auto input = std::ranges::find(model.graph().input(), name, &onnx::ValueInfoProto::name);
  return input == model.graph().input().end() ? DType::kUnknown
                                              : DTypeFromNumber(input->type().tensor_type().elem_type());
}

template <class Visit>
void DispatchFloat(DType dtype, const Visit& visit) {
  Dispatch(dtype, [&]<class T>() {
    if constexpr (!std::is_integral_v<T>) visit.template operator()<T>();
  });
}

// In `dtype`, with the digits that `narrow` keeps. What stands for infinity gets the stand-in of its own type.
Tensor Narrowed(const Tensor& tensor, DType narrow, DType dtype) {
  if (!IsFloat(tensor.dtype()) || !IsFloat(dtype) || narrow == tensor.dtype()) return Converted(tensor, dtype);
  const double largest = LargestValue(narrow);
  Tensor result = Tensor::Allocate(dtype, tensor.sizes());
  DispatchFloat(tensor.dtype(), [&]<class From>() {
    DispatchFloat(dtype, [&]<class To>() {
      for (int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
        double value = tensor.data<From>()[i];
        const auto single = static_cast<float>(value);
        if (std::abs(value) <= largest && narrow != DType::kFloat64) {
          value = narrow == DType::kFloat16    ? static_cast<float>(Float16(single))
                  : narrow == DType::kBFloat16 ? static_cast<float>(BFloat16(single))
                                               : single;
        } else if (dtype == DType::kFloat16 && std::isfinite(value) && std::abs(value) >= kBeyondData) {
          value = std::copysign(FiniteMaskFill(dtype), value);
        }
        result.mutable_data<To>()[i] = static_cast<To>(value);
      }
    });
  });
  return result;
}

std::string Exact(const SourceModel& model) { return WithExactProducts(model); }

std::unique_ptr<StagedModel> Disturbing(OrtHost& host, const SourceModel& model, const Disturbance& how) {
  return std::make_unique<StagedModel>(host, model, [&](const SourceModel& stage) { return Disturbed(stage, how); });
}

size_t SuspectCount(const std::vector<ElementCheck>& checks) {
  size_t count = 0;
  for (const ElementCheck& check : checks) count += check.CanWiden() ? check.suspect_count() : 0;
  return count;
}

void ForEachMutable(onnx::ModelProto& model, const std::function<void(onnx::NodeProto&)>& visit) {
  const auto edit = [&](const onnx::NodeProto& node) { visit(const_cast<onnx::NodeProto&>(node)); };
  ForEachProto(model.graph(), edit);
  for (const onnx::FunctionProto& function : model.functions()) std::ranges::for_each(function.node(), edit);
}

// An op whose seed is a whole number is random only in training, which its third input turns on.
bool IsRandom(const OpSignature& op, const onnx::NodeProto& node) {
  const AttributeSpec* seed = op.FindAttribute("seed");
  return op.effect == Effect::kRandom &&
         (seed == nullptr || seed->kind != AttributeKind::kInt || node.input_size() > 2);
}

// Returns the ops that had latitude. With `only`, it pins just those.
std::set<std::string> Pin(onnx::ModelProto& model, const OpRegistry& ops, const std::set<std::string>* only) {
  std::set<std::string> loose;
  ForEachMutable(model, [&](onnx::NodeProto& node) {
    const std::shared_ptr<const OpSignature> op = ops.Find(OpName(node.domain(), node.op_type()));
    if (!op) return;
    auto& attributes = *node.mutable_attribute();
    const auto named = [&](const std::string& name) {
      return std::ranges::find(attributes, name, &onnx::AttributeProto::name);
    };
    const AttributeSpec* seed = IsRandom(*op, node) ? op->FindAttribute("seed") : nullptr;
    if (seed != nullptr && named("seed") == attributes.end()) {
      WriteAttribute("seed", seed->kind == AttributeKind::kInt ? Attribute(1) : Attribute(1.0), *node.add_attribute());
    }
    if (!op->traits.latitude || (only != nullptr && !only->contains(op->name))) return;
    const auto& [name, strictest] = *op->traits.latitude;
    if (named(name) == attributes.end() || named(name)->i() == strictest) return;
    named(name)->set_i(strictest);
    loose.insert(op->name);
  });
  return loose;
}

}  // namespace

ModelPair::ModelPair(const Terms& terms, SourceModel original, SourceModel rewritten)
    : terms_(terms),
      original_(std::move(original)),
      rewritten_(std::move(rewritten)),
      original_runner_(terms.host, original_, Exact),
      rewritten_runner_(terms.host, rewritten_, Exact) {
  constexpr double kManyElements = 1e8;
  double elements = 0;
  ForEachProto(original_.graph(), [&](const onnx::NodeProto& node) {
    is_random_ |= IsRandom(original_.SignatureOf(node), node);
    for (const std::string& output : node.output()) {
      elements += static_cast<double>(original_.facts()[output].type.shape.element_count().min());
    }
  });
  is_costly_ = elements > kManyElements;
  constexpr int64_t kManyWeights = 64'000'000;
  is_heavy_ = original_.ConstantElements() > kManyWeights;
  // Loading takes its time by the node, and with fewer weights that would be most of a verification.
  constexpr int64_t kManyWeightsForNode = 100'000;
  takes_turns_ = is_heavy_ && original_.ConstantElements() > kManyWeightsForNode * original_.graph().node_size();
  for (const std::string& output : original_.outputs()) {
    const DType own = original_.PrecisionOf(output, /*with_constants=*/false);
    const DType other = rewritten_.PrecisionOf(output, /*with_constants=*/!IsHalf(own));
    const DType precision = precisions_[output] =
        Coarser(own, IsHalf(other) && !terms.has_halves ? DType::kFloat32 : other);
    narrowed_ |= precision != own && IsHalf(precision);
  }
}

Feeds ModelPair::InputsOf(const SourceModel& model, const Feeds& inputs) const {
  Feeds taken;
  for (const onnx::ValueInfoProto& input : model.graph().input()) {
    const auto given = inputs.find(input.name());
    if (given == inputs.end()) continue;
    const DType dtype = DTypeFromNumber(input.type().tensor_type().elem_type());
    const DType narrow = Coarser(InputType(original_, input.name()), InputType(rewritten_, input.name()));
    taken[input.name()] = Narrowed(given->second, narrow, dtype);
  }
  return taken;
}

Attempt ModelPair::Run(StagedModel& runner, const Feeds& inputs) {
  if (takes_turns_ && last_runner_ != nullptr && last_runner_ != &runner) last_runner_->Unload();
  last_runner_ = &runner;
  Attempt attempt = runner.Run(inputs);
  if (is_random_) runner.Unload();
  return attempt;
}

ElementRules ModelPair::RulesFor(const std::string& output) const {
  const DType precision = precisions_.at(output);
  return {.precision = precision,
          .narrowed = narrowed_ && IsHalf(precision),
          .any_integer_type = rewritten_.facts()[output].type.dtype != original_.facts()[output].type.dtype,
          .rtol = terms_.rtol,
          .atol = terms_.atol};
}

// A few runs show how far most elements move. A rounding to a grid flips in only every other one.
bool ModelPair::Widen(StagedModel& runner, const Feeds& inputs, const Feeds& undisturbed,
                      std::vector<ElementCheck>& checks) {
  constexpr int kMostRuns = 32;
  constexpr size_t kFewSuspects = 16;
  bool ran = false;
  for (int run = 0, idle = 0; run < kMostRuns && SuspectCount(checks) > 0; ++run) {
    const size_t before = SuspectCount(checks);
    const Attempt attempt = Run(runner, inputs);
    ran |= !attempt.refusal;
    for (ElementCheck& check : checks) {
      if (attempt.outputs.contains(check.name())) {
        check.Widen(attempt.outputs.at(check.name()), undisturbed.at(check.name()));
      }
    }
    idle = SuspectCount(checks) + before / (is_costly_ ? 2 : 8) >= before ? idle + 1 : 0;
    const int patience = before > kFewSuspects ? 3 : 12;
    if (idle >= (is_costly_ ? patience / 3 : patience) || runner.is_refused()) break;
  }
  return ran;
}

std::vector<ElementCheck> ModelPair::Judge(const Feeds& inputs, const Feeds& expected, const Feeds& actual,
                                           bool extreme, bool end_to_end) {
  const bool requantises = original_.HasOp([](const OpSignature& op) {
    return op.traits.contains(OpTrait::kRoundsToGrid) && !op.traits.contains(OpTrait::kQuantizes);
  });
  std::vector<ElementCheck> checks;
  DType coarsest = DType::kFloat64;
  for (const std::string& output : original_.outputs()) {
    if (!expected.contains(output)) continue;
    ElementRules rules = RulesFor(output);
    rules.extreme = extreme;
    rules.requantised = requantises;
    coarsest = Coarser(coarsest, rules.precision);
    checks.emplace_back(output, actual.contains(output) ? actual.at(output) : Tensor(), expected.at(output), rules);
    if (end_to_end && rules.narrowed && !rules.rtol && !rules.atol) {
      checks.back().LimitDistance(kFarApartInHalves * (rules.precision == DType::kBFloat16 ? 3 : 1));
    }
  }
  // A random model is loaded anew for each run, so its disturbances may repeat.
  if (is_random_) std::ranges::for_each(checks, &ElementCheck::WidenByMagnitude);
  if (SuspectCount(checks) == 0) return checks;
  if (!disturbed_original_) {
    const Disturbance how = {coarsest, narrowed_ ? &rewritten_.facts() : nullptr};
    disturbed_original_ = Disturbing(terms_.host, original_, how);
  }
  if (!Widen(*disturbed_original_, InputsOf(original_, inputs), expected, checks)) {
    std::ranges::for_each(checks, &ElementCheck::WidenByMagnitude);
    return checks;
  }
  AllowForOwnRoundings(inputs, actual, coarsest, checks);
  return checks;
}

// An op that is spelt out has roundings which the original hides inside a kernel. They excuse only a slight
// difference, or else an unstable formula would excuse itself.
void ModelPair::AllowForOwnRoundings(const Feeds& inputs, const Feeds& actual, DType precision,
                                     std::vector<ElementCheck>& checks) {
  const auto widen = [&](std::unique_ptr<StagedModel>& runner, const Disturbance& how) {
    if (!runner) runner = Disturbing(terms_.host, rewritten_, how);
    Widen(*runner, InputsOf(rewritten_, inputs), actual, checks);
  };
  const auto rounds_near_one = [](const OpSignature& op) { return op.traits.contains(OpTrait::kRoundsNearOne); };
  if (SuspectCount(checks) > 0 && rewritten_.HasOp(rounds_near_one)) widen(rewritten_near_one_, {});
  const auto is_close = [](const ElementCheck& check) { return check.matches() || check.IsSlightlyOff(); };
  if (SuspectCount(checks) > 0 && !narrowed_ && std::ranges::all_of(checks, is_close)) {
    widen(disturbed_rewritten_, {precision});
  }
}

void ModelPair::Unload() {
  last_runner_ = nullptr;
  original_runner_.Unload();
  rewritten_runner_.Unload();
  disturbed_original_.reset();
  disturbed_rewritten_.reset();
  rewritten_near_one_.reset();
}

std::pair<onnx::ModelProto, onnx::ModelProto> ReadPinned(const std::string& original, const std::string& rewritten,
                                                         const Feeds& frozen_inputs, const OpRegistry& ops) {
  std::pair<onnx::ModelProto, onnx::ModelProto> models;
  SkimModelFile(original, models.first);
  SkimModelFile(rewritten, models.second);
  const std::set<std::string> loose = Pin(models.first, ops, nullptr);
  Pin(models.second, ops, &loose);
  onnx::GraphProto& graph = *models.first.mutable_graph();
  for (const auto& [name, tensor] : frozen_inputs) {
    // It stays an input, which nothing gives: as a constant it would have the runtime infer branches that it never
    // takes.
    const auto old = std::ranges::find(*graph.mutable_initializer(), name, &onnx::TensorProto::name);
    onnx::TensorProto& value = old == graph.mutable_initializer()->end() ? *graph.add_initializer() : *old;
    value.Clear();
    value.set_name(name);
    WriteTensorProto(tensor, value);
  }
  return models;
}

}  // namespace opexpand::inline internal
