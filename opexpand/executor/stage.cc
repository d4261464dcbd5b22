#include "opexpand/executor/stage.h"

#include <algorithm>
#include <map>

#include "opexpand/executor/fusion.h"
#include "opexpand/executor/size_tracer.h"
#include "opexpand/ir/error.h"
#include "opexpand/kernels/products/weights.h"

namespace opexpand::inline internal {
namespace {

// Copies the nodes that have work to do into a graph whose shapes are made of sizes.
class StagePlanner {
 public:
  StagePlanner(const PreparedGraph& source, const Frame& frame, const Services& services, Stage& stage)
      : source_(source),
        frame_(frame),
        services_(services),
        stage_(stage),
        tracer_(stage.sizes, services.context.infer) {}

  // False, and adds no node, if the node's shapes depend on data that the stage computes or does not assume.
  bool Add(NodeId id) {
    const Prepared& prepared = source_.kernels[id];
    if (!prepared.is_ready()) return false;
    const Node& original = source_.graph.node(id);
    const size_t input_count = stage_.sizes.inputs.size();
    Node node = original;
    SlotCall call = {&original.op};
    for (ValueId& input : node.inputs) {
      if (input != kNoValue) input = Import(input);
      call.inputs.push_back(input == kNoValue ? kNoSlot : slots_[input]);
    }
    for (const ValueId output : node.outputs) call.outputs.push_back(output == kNoValue ? kNoSlot : 0);
    const auto is_parameter = [&](ValueId output) { return output != kNoValue && source_.is_parameter[output]; };
    const std::optional<SlotCall> traced =
        prepared.kernel ? tracer_.AddCall(call, prepared.kernel, std::ranges::any_of(original.outputs, is_parameter))
                        : TracePacked(call, source_.graph.value(original.outputs[0]).abstract.dtype);
    if (!traced) {
      stage_.sizes.inputs.resize(input_count);
      return false;
    }
    bool is_folded = false;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kNoValue) continue;
      is_folded = SlotAt(traced->outputs[i]).has_contents();
      node.outputs[i] = AddValue(node.outputs[i], traced->outputs[i]);
    }
    if (is_folded) return true;
    const NodeId added = graph().AddNode(std::move(node));
    planned_.kernels.push_back(&prepared);
    planned_.calls.push_back(*traced);
    const auto growth = stage_.grows ? std::ranges::find(source_.growths, id, &Growth::node) : source_.growths.end();
    if (growth != source_.growths.end())
      planned_.rooms[added] = tracer_.AddRoom(SlotAt(traced->outputs[0]).sizes[growth->axis]);
    return true;
  }

  void Finish(NodeId begin) && {
    for (const auto& [value, slot] : stage_.sizes.inputs) {
      if (SlotAt(slot).is_number) continue;
      stage_.inputs.push_back(value);
      graph().inputs.push_back({local_.at(value)});
    }
    for (const auto [value, local] : local_) {
      if (source_.graph.value(value).producer < begin || source_.last_use[value] < stage_.end) continue;
      const bool is_folded = SlotAt(slots_[local]).has_contents();
      (is_folded ? stage_.folded_outputs : stage_.outputs).emplace_back(value, slots_[local]);
      if (!is_folded) graph().AddOutput(local);
    }
    SetTypes();
    SkipDeadNodes();
    planned_.program = &stage_.sizes;
    planned_.example = &tracer_.example();
    Steps steps = MakeSteps(planned_, services_.options.fuse);
    planned_.example = nullptr;
    stage_.schedule.emplace(std::move(planned_), std::move(steps), tracer_.example().unknowns(),
                            services_.options.threads > 1);
  }

 private:
  Graph& graph() { return planned_.graph; }
  const SizeSlot& SlotAt(SlotId slot) const { return stage_.sizes.slots[slot]; }

  ValueId AddValue(ValueId original, SlotId slot) {
    slots_.push_back(slot);
    return local_[original] = graph().AddValue({.name = source_.graph.value(original).name});
  }

  ValueId Import(ValueId value) {
    if (const auto known = local_.find(value); known != local_.end()) return known->second;
    const Abstract& declared = source_.graph.value(value).abstract;
    if (declared.constant) return AddValue(value, tracer_.AddConstant(declared));
    if (const auto packed = source_.packed.find(value); packed != source_.packed.end()) {
      const ValueId local = AddValue(value, tracer_.AddType(declared.dtype, SizesOf(declared.shape)));
      planned_.panels[local] = packed->second.weights->matrix.panels.data;
      return local;
    }
    // A number's own shape is fixed. So positions, which may be few in one run and many in the next, are none.
    constexpr int64_t kLongestShape = 8;
    const Tensor& tensor = frame_[value];
    const bool is_number =
        source_.IsShapeLike(value, tensor) &&
        (declared.shape.is_static() || (tensor.rank() < 2 && tensor.element_count() <= kLongestShape));
    return AddValue(value, tracer_.AddInput(value, tensor, declared.shape, is_number));
  }

  // The left factor may be bytes, which the op itself does not take.
  std::optional<SlotCall> TracePacked(const SlotCall& call, DType result) {
    SlotCall plain = call;
    plain.inputs[0] = tracer_.AddType(SlotAt(call.inputs[1]).abstract.dtype, SlotAt(call.inputs[0]).sizes);
    plain.inputs.resize(call.inputs.size() > 2 && call.inputs[2] != kNoSlot ? 3 : 2);
    std::optional<SlotCall> traced = tracer_.AddCall(plain, {});
    if (!traced) return std::nullopt;
    return SlotCall{traced->op, call.inputs, {tracer_.AddType(result, SlotAt(traced->outputs[0]).sizes)}};
  }

  // Only now is it known which unknowns are equal.
  void SetTypes() {
    const SizeSolution solution(stage_.sizes.equations, stage_.sizes.unknown_count);
    std::map<SlotId, Shape> shapes;
    for (ValueId value = 0; value < graph().value_count(); ++value) {
      const SizeSlot& slot = SlotAt(slots_[value]);
      Abstract& abstract = graph().value(value).abstract = slot.abstract;
      if (slot.is_number) planned_.numbers[value] = slots_[value];
      if (abstract.shape.is_static()) continue;
      const auto [entry, is_new] = shapes.try_emplace(slots_[value]);
      if (is_new) {
        Sizes sizes = slot.sizes;
        for (Size& size : sizes) size = solution.Simplified(size);
        entry->second = ShapeOf(sizes);
      }
      abstract.shape = entry->second;
    }
  }

  // Folding a Shape may leave its operand unused.
  void SkipDeadNodes() {
    std::vector<bool> needed(graph().value_count());
    for (const GraphOutput& output : graph().outputs) needed[output.value] = true;
    for (NodeId id = graph().node_count() - 1; id >= 0; --id) {
      const Node& node = graph().node(id);
      if (node.op.effect() == Effect::kOrdered ||
          std::ranges::any_of(node.outputs, [&](ValueId output) { return output != kNoValue && needed[output]; })) {
        for (const ValueId operand : node.Operands()) needed[operand] = true;
      } else {
        planned_.kernels[id] = nullptr;
      }
    }
  }

  const PreparedGraph& source_;
  const Frame& frame_;
  const Services& services_;
  Stage& stage_;
  SizeTracer tracer_;
  SymbolicGraph planned_;
  std::map<ValueId, ValueId> local_;  // Not a table of all values: a long graph may have many short stages.
  SlotIds slots_;                     // By local value.
};

}  // namespace

std::shared_ptr<const Stage> PlanStage(const PreparedGraph& source, NodeId begin, bool grows, const Frame& frame,
                                       const Services& services) {
  const auto stage = std::make_shared<Stage>(begin, grows);
  StagePlanner planner(source, frame, services, *stage);
  NodeId& end = stage->end;
  WithContext([&] { return DescribeSource(source.graph, source.graph.node(end)); },
              [&] {
                while (end < source.graph.node_count() && planner.Add(end)) ++end;
              });
  std::move(planner).Finish(begin);
  return stage;
}

}  // namespace opexpand::inline internal
