#include "opexpand/opsets/canonical.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

// A node on its way to the canonical form.
struct Upgrade {
  Node& node;
  int since;  // Of the version that it was written in.
  const OpRegistry& ops;
  Graph& graph;

  Attributes& attributes() const { return node.op.attributes(); }
  bool Has(size_t index) const { return index < node.inputs.size() && node.inputs[index] != kNoValue; }
  const Abstract& Input(size_t index) const { return graph.value(node.inputs[index]).abstract; }
  void Become(std::string_view op) const { node.op = {ops.Get(op), std::move(attributes())}; }

  [[noreturn]] void Refuse(std::string_view what) const {
    ThrowUnsupported("opexpand has no translation of version {} of this op {}", since, what);
  }

  // Removes an attribute that the node spells out.
  template <class T>
  std::optional<T> Take(std::string_view name) const {
    const Attribute* attribute = attributes().Find(name);
    if (attribute == nullptr) return std::nullopt;
    std::optional<T> value = *attribute->As<T>();
    attributes().Erase(name);
    return value;
  }

  void SetDefault(std::string_view name, Attribute value) const {
    if (attributes().Find(name) == nullptr) attributes().Set(name, std::move(value));
  }

  void SetInput(size_t index, ValueId value) const {
    if (node.inputs.size() <= index) node.inputs.resize(index + 1, kNoValue);
    node.inputs[index] = value;
  }

  ValueId Constant(const Ints& values) const { return graph.AddConstant(Tensor::FromInts(values)); }
  ValueId Scalar(DType dtype, double value) const { return graph.AddConstant(Tensor::FromDoubles(dtype, {}, {value})); }

  void MoveToInput(std::string_view attribute, size_t index) const {
    if (const std::optional<Ints> values = Take<Ints>(attribute)) SetInput(index, Constant(*values));
  }

  ValueId Emit(std::string_view op, ValueIds inputs, Attributes given = {}, ValueId output = kNoValue) const {
    if (output == kNoValue) output = graph.AddValue({});
    graph.AddNode({.op = {ops.Get(op), std::move(given)}, .inputs = std::move(inputs), .outputs = {output}});
    return output;
  }

  // Types are not inferred yet, but most ops hand on that of their first input.
  DType KnownType(ValueId id) const {
    constexpr int kFurthest = 1024;
    for (int step = 0; step < kFurthest; ++step) {
      const GraphValue& value = graph.value(id);
      if (value.abstract.dtype != DType::kUnknown || value.producer == kNoNode) return value.abstract.dtype;
      const Node& producer = graph.node(value.producer);
      const OpSignature& signature = producer.op.signature();
      if (!signature.standard || producer.inputs.empty() || producer.outputs[0] != id) break;
      if (signature.name == "Cast") return producer.op.DTypeAttr("to");
      if (signature.inputs[0].group.empty() || signature.inputs[0].group != signature.outputs[0].group) break;
      id = producer.inputs[0];
    }
    return DType::kUnknown;
  }

  // A scalar of the first input's type.
  ValueId ScalarLikeInput(float value) const {
    const DType dtype = KnownType(node.inputs[0]);
    if (IsCompute(dtype)) return Scalar(dtype, value);
    return Emit("CastLike", {Scalar(DType::kFloat32, value), node.inputs[0]});
  }

  // Appends axes of size 1 to the second input, so that its first axis meets `axis` of the first input.
  void AlignAt(int64_t axis) const {
    const auto rank = [&](ValueId value) { return Emit("Shape", {Emit("Shape", {value})}); };
    const ValueId from_axis = axis < 0 ? Constant({-std::max(axis, -Dim::kUnbounded)})
                                       : Emit("Sub", {rank(node.inputs[0]), Constant({axis})});
    const ValueId ones = Emit("Expand", {Constant({1}), Emit("Sub", {from_axis, rank(node.inputs[1])})});
    const ValueId shape = Emit("Concat", {Emit("Shape", {node.inputs[1]}), ones}, {{"axis", 0}});
    node.inputs[1] = Emit("Reshape", {node.inputs[1], shape});
  }
};

void UpgradeBroadcast(const Upgrade& u) {
  const bool broadcasts = u.Take<int64_t>("broadcast").value_or(0) != 0;
  if (const std::optional<int64_t> axis = u.Take<int64_t>("axis"); axis && broadcasts) u.AlignAt(*axis);
}

// A vector of slopes has one for each channel.
void UpgradePRelu(const Upgrade& u) {
  const Shape& slope = u.Input(1).shape;
  if (!slope.has_rank()) u.Refuse("with a slope of unknown rank");
  if (slope.rank() == 1 && !slope[0].Is(1)) u.AlignAt(1);
}

// An empty list means the same as none.
void UpgradeAxes(const Upgrade& u) {
  if (const std::optional<Ints> axes = u.Take<Ints>("axes"); axes && !axes->empty()) u.SetInput(1, u.Constant(*axes));
}

void UpgradeSoftmax(const Upgrade& u) {
  u.SetDefault("axis", 1);
  if (u.node.op.Int("axis") != -1) u.attributes().Set("flatten", 1);
}

void UpgradeClip(const Upgrade& u) {
  if (const std::optional<float> min = u.Take<float>("min")) u.SetInput(1, u.ScalarLikeInput(*min));
  if (const std::optional<float> max = u.Take<float>("max")) u.SetInput(2, u.ScalarLikeInput(*max));
}

void UpgradePad(const Upgrade& u) {
  if (u.since == 1) u.Refuse("and its 'paddings'");
  u.MoveToInput("pads", 1);
  if (const float value = u.Take<float>("value").value_or(0); value != 0) u.SetInput(2, u.ScalarLikeInput(value));
}

void UpgradeSlice(const Upgrade& u) {
  u.MoveToInput("starts", 1);
  u.MoveToInput("ends", 2);
  u.MoveToInput("axes", 3);
}

void UpgradeSplit(const Upgrade& u) {
  if (u.Has(1)) u.Refuse("with sizes as an input");
  if (const std::optional<Ints> sizes = u.Take<Ints>("split"); sizes && !sizes->empty()) {
    u.SetInput(1, u.Constant(*sizes));
  }
}

void UpgradeResize10(const Upgrade& u) {
  const bool upsamples = u.node.op.name() == "Upsample";
  u.Become("Resize");
  Floats scales = u.Take<Floats>("scales").value_or(Floats());
  if (const auto height = u.Take<float>("height_scale")) scales = {1, 1, *height, *u.Take<float>("width_scale")};
  if (!u.Has(1)) {
    const std::vector<double> values(scales.begin(), scales.end());
    u.SetInput(1, u.graph.AddConstant(Tensor::FromDoubles(DType::kFloat32, {std::ssize(values)}, values)));
  }
  u.node.inputs.insert(u.node.inputs.begin() + 1, kNoValue);
  u.attributes().Set("coordinate_transformation_mode", "asymmetric");
  if (u.node.op.String("mode") == "bilinear") u.attributes().Set("mode", "linear");
  if (u.node.op.String("mode") != "nearest") return;

  // The nearest index rounds down on an axis that grows, and up on one that shrinks.
  const Tensor& known = u.Input(2).constant;
  const std::vector<double> factors = known ? known.ToDoubles() : std::vector<double>();
  const bool may_shrink = !upsamples && (!known || std::ranges::any_of(factors, [](double f) { return f < 1; }));
  const bool may_grow = !known || std::ranges::any_of(factors, [](double f) { return f > 1; });
  if (may_shrink && may_grow) {
    const ValueId one = u.Scalar(DType::kFloat32, 1);
    const ValueId shrinking = u.Emit("Min", {u.node.inputs[2], one});
    u.node.inputs[0] =
        u.Emit("Resize", {u.node.inputs[0], kNoValue, shrinking}, u.attributes().Set("nearest_mode", "ceil"));
    u.node.inputs[2] = u.Emit("Max", {u.node.inputs[2], one});
  }
  u.attributes().Set("nearest_mode", may_shrink && !may_grow ? "ceil" : "floor");
}

// Opset 11 needs an empty tensor for an unused input, and exporters have kept the habit.
void UpgradeResize(const Upgrade& u) {
  if (u.since == 10) return UpgradeResize10(u);
  for (const size_t index : {1, 2}) {
    if (u.Has(index) && u.Input(index).shape.element_count().Is(0)) u.node.inputs[index] = kNoValue;
  }
}

// PyTorch spells `unbind` so, and ONNX Runtime drops the axis. The specification would ignore `keepdims` here.
void UpgradeSplitToSequence(const Upgrade& u) {
  if (!u.Has(1) || u.node.op.Int("keepdims") != 0) return;
  if (u.Input(1).ints() == Ints{1} && u.Input(1).shape == Shape::Scalar()) u.node.inputs.pop_back();
}

void UpgradeGridSample(const Upgrade& u) {
  const std::string mode = u.node.op.String("mode");
  if (mode == "bilinear" || mode == "bicubic") u.attributes().Set("mode", mode.substr(2));
}

void UpgradeDft(const Upgrade& u) {
  u.SetInput(2, u.graph.AddConstant(Tensor::FromInts(DType::kInt64, {}, {u.Take<int64_t>("axis").value_or(1)})));
}

void UpgradeBatchNormalization(const Upgrade& u) {
  if (u.Take<int64_t>("spatial") == 0) u.Refuse("with spatial = 0");
  const auto present = [](ValueId output) { return output != kNoValue; };
  if (std::ranges::count_if(u.node.outputs, present) > 1) u.Refuse("in training");
  u.node.outputs.resize(1);
}

void UpgradeDropout(const Upgrade& u) {
  if (const std::optional<float> ratio = u.Take<float>("ratio")) u.SetInput(1, u.Scalar(DType::kFloat32, *ratio));
  if (u.since >= 10 || u.node.outputs.size() < 2 || u.node.outputs[1] == kNoValue) return;
  // The mask has the data's type.
  const ValueId mask = std::exchange(u.node.outputs[1], u.graph.AddValue({}));
  if (const DType dtype = u.KnownType(u.node.inputs[0]); dtype != DType::kUnknown) {
    u.Emit("Cast", {u.node.outputs[1]}, {{"to", dtype}}, mask);
  } else {
    u.Emit("CastLike", {u.node.outputs[1], u.node.inputs[0]}, {}, mask);
  }
}

void UpgradeCast(const Upgrade& u) {
  std::string name = *u.Take<std::string>("to");
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const std::optional<DType> dtype = DTypeFromName(name == "float" ? "float32" : (name == "double" ? "float64" : name));
  if (!dtype) ThrowInvalid("'{}' is not an element type", name);
  u.attributes().Set("to", *dtype);
}

void UpgradeAveragePool(const Upgrade& u) {
  if (u.node.op.Flag("ceil_mode") && u.node.op.Flag("count_include_pad")) u.SetDefault("before_19", 1);
}

void UpgradeLpPool(const Upgrade& u) {
  const float p = u.Take<float>("p").value_or(2);
  if (p != std::round(p) || std::abs(p) > 1e6F) u.Refuse(Format("with p = {}", p));
  u.attributes().Set("p", static_cast<int64_t>(p));
}

void UpgradeSelu(const Upgrade& u) {
  u.SetDefault("alpha", 1.6732F);
  u.SetDefault("gamma", 1.0507F);
}

void UpgradeGemm(const Upgrade& u) {
  if (u.since < 7) UpgradeBroadcast(u);
  if (u.since >= 29) u.attributes().Set("any_rank", 1);
}

// Version 29 has other coefficients by default.
void UpgradeHammingWindow(const Upgrade& u) {
  u.SetDefault("alpha", 0.54F);
  u.SetDefault("beta", 0.46F);
}

// Every operand of Scan 8 has a leading batch axis. An outer Scan runs over that, around a Scan without it.
void UpgradeScan(const Upgrade& u) {
  if (u.Has(0)) u.Refuse("with sequence_lens");
  u.node.inputs.erase(u.node.inputs.begin());
  if (const std::optional<Ints> directions = u.Take<Ints>("directions")) {
    u.attributes().Set("scan_input_directions", *directions);
  }
  Graph body;
  Node inner{.op = u.node.op};
  for (size_t i = 0; i < u.node.inputs.size(); ++i) inner.inputs.push_back(body.AddInput("", {}));
  for (size_t i = 0; i < u.node.captures.size(); ++i) {
    inner.captures.push_back(body.captures.emplace_back(body.AddValue({})));
  }
  for (size_t i = 0; i < u.node.outputs.size(); ++i) body.AddOutput(inner.outputs.emplace_back(body.AddValue({})));
  body.AddNode(std::move(inner));
  u.attributes() = {{"body", std::make_shared<const Graph>(std::move(body))},
                    {"num_scan_inputs", u.node.inputs.size()}};
}

// Sparse values are dense by now.
void UpgradeConstant(const Upgrade& u) {
  if (std::ranges::distance(u.attributes()) != 1) ThrowInvalid("needs exactly one attribute for its value");
  const Attribute given = u.attributes().begin()->second;
  Tensor value;
  if (const auto* tensor = given.As<Tensor>()) value = *tensor;
  if (const auto* integer = given.As<int64_t>()) value = Tensor::FromInts(DType::kInt64, {}, {*integer});
  if (const auto* integers = given.As<Ints>()) value = Tensor::FromInts(*integers);
  if (const auto* number = given.As<float>()) value = Tensor::FromDoubles(DType::kFloat32, {}, {*number});
  if (const auto* numbers = given.As<Floats>()) {
    value = Tensor::FromDoubles(DType::kFloat32, {std::ssize(*numbers)}, {numbers->begin(), numbers->end()});
  }
  u.attributes() = {{"value", value}};
  u.graph.value(u.node.outputs[0]).abstract = Abstract::Of(value);
}

struct Translation {
  int before;  // It applies to the op's versions before this one,
  void (*apply)(const Upgrade&);
  int from = 0;  // and from this one on.
};

constexpr int kAlways = std::numeric_limits<int>::max();

// For the ops whose older versions differ by more than lacking attributes, inputs and types.
const Translation* FindTranslation(const Operation& op) {
  static const std::unordered_map<std::string_view, Translation> kTranslations = {
      {"AveragePool", {19, UpgradeAveragePool}},
      {"BatchNormalization", {14, UpgradeBatchNormalization}},
      {"Cast", {6, UpgradeCast}},
      {"Clip", {11, UpgradeClip}},
      {"Concat", {4, [](const Upgrade& u) { u.SetDefault("axis", 1); }}},
      {"Constant", {kAlways, UpgradeConstant}},
      {"DFT", {20, UpgradeDft}},
      {"Dropout", {12, UpgradeDropout}},
      {"Gemm", {kAlways, UpgradeGemm}},
      {"GlobalLpPool", {2, UpgradeLpPool}},
      {"GridSample", {20, UpgradeGridSample}},
      {"GroupNormalization", {21, [](const Upgrade& u) { u.SetDefault("per_group", 1); }}},
      {"HammingWindow", {kAlways, UpgradeHammingWindow, 29}},
      {"Hardmax", {13, UpgradeSoftmax}},
      {"LogSoftmax", {13, UpgradeSoftmax}},
      {"LpPool", {2, UpgradeLpPool}},
      {"PRelu", {7, UpgradePRelu}},
      {"Pad", {11, UpgradePad}},
      {"Reshape", {5, [](const Upgrade& u) { u.MoveToInput("shape", 1); }}},
      {"Resize", {kAlways, UpgradeResize}},
      {"RoiAlign", {16, [](const Upgrade& u) { u.SetDefault("coordinate_transformation_mode", "output_half_pixel"); }}},
      {"Scan", {9, UpgradeScan}},
      {"Scatter", {kAlways, [](const Upgrade& u) { u.Become("ScatterElements"); }}},
      {"Selu", {6, UpgradeSelu}},
      {"Slice", {10, UpgradeSlice}},
      {"Softmax", {13, UpgradeSoftmax}},
      {"Split", {13, UpgradeSplit}},
      {"SplitToSequence", {kAlways, UpgradeSplitToSequence}},
      {"Squeeze", {13, UpgradeAxes}},
      {"Tile", {6, [](const Upgrade& u) { u.Refuse("and its single axis"); }}},
      {"TopK", {10, [](const Upgrade& u) { u.SetInput(1, u.Constant({*u.Take<int64_t>("k")})); }}},
      {"Unsqueeze", {13, [](const Upgrade& u) { u.MoveToInput("axes", 1); }}},
      {"Upsample", {kAlways, UpgradeResize10}},
  };
  static constexpr Translation kReduction{18, UpgradeAxes};
  static constexpr Translation kBinary{7, UpgradeBroadcast};
  if (op.Is(OpTrait::kReduces)) return &kReduction;
  const auto found = kTranslations.find(op.name());
  if (found != kTranslations.end()) return &found->second;
  return op.Is(OpTrait::kBroadcasts) && op.signature().inputs.size() == 2 ? &kBinary : nullptr;
}

}  // namespace

bool ReadsAlike(const OpVersion& older, const OpVersion& newer) {
  const Translation* translation = FindTranslation(Operation(newer.signature));
  const auto lies_between = [&](int version) { return older.since < version && version <= newer.since; };
  return translation == nullptr || !(lies_between(translation->before) || lies_between(translation->from));
}

void AddCanonical(Node node, const OpVersion& version, const OpRegistry& ops, Graph& graph) {
  const Upgrade upgrade{node, version.since, ops, graph};
  // Hints to the runtimes of the time. Models that have is_test were exported for inference, whatever it says.
  if (version.since < 7) upgrade.attributes().Erase("consumed_inputs").Erase("is_test").Erase("output_sequence");
  const Translation* translation = FindTranslation(node.op);
  if (translation != nullptr && version.since < translation->before && version.since >= translation->from) {
    translation->apply(upgrade);
    CheckArityAndAttributes(graph.CallOf(node));
  }
  graph.AddNode(std::move(node));
}

}  // namespace opexpand::inline internal
