#include "opexpand/executor/control_flow.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <utility>

#include "opexpand/ir/error.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/loops/parallel.h"
#include "opexpand/loops/threads.h"

namespace opexpand::inline internal {
namespace {

int64_t OnlyElement(const Tensor& tensor, std::string_view what) {
  if (tensor.element_count() != 1) {
    ThrowInvalid("the {} must have one element, not shape [{}]", what, Join(tensor.sizes(), ","));
  }
  return tensor.IntAt(0);
}

Frame FrameWithCaptures(const Program& body, const Node& node, const Frame& outer) {
  Frame frame = body.NewFrame();
  for (size_t i = 0; i < node.captures.size(); ++i) {
    Tensor& capture = frame[body.graph().captures[i]];
    if (!capture) capture = outer[node.captures[i]];  // A body has its own constants.
  }
  return frame;
}

// The iteration number or the condition, in the rank that the body was lowered for.
Tensor ControlInput(const Graph& body, size_t index, DType dtype) {
  const Shape& shape = body.value(body.inputs[index].value).abstract.shape;
  return Tensor::FromInts(dtype, Ints(shape.has_rank() ? shape.rank() : 0, 1), {1});
}

// The values that one scan output has had so far.
class ScanOutput {
 public:
  // `expected` items may follow in all.
  void Append(const Tensor& item, int64_t expected) {
    if (count_ == 0) {
      dtype_ = item.dtype();
      sizes_ = item.sizes();
      if (ByteWidth(dtype_) == 0) ThrowUnsupported("can't collect a scan output of {}", dtype_);
      constexpr int64_t kMostReserved = int64_t{1} << 24;
      Reserve(std::min(std::min(expected, kMostReserved) * std::min(std::ssize(item.bytes()), kMostReserved),
                       kMostReserved));
    } else if (item.sizes() != sizes_) {
      ThrowInvalid("a scan output has shape [{}] in iteration 0, but [{}] in iteration {}", Join(sizes_, ","),
                   Join(item.sizes(), ","), count_);
    }
    const int64_t end = filled_ + std::ssize(item.bytes());
    if (end > std::ssize(room_.bytes())) Reserve(std::max(end, 2 * filled_));
    std::ranges::copy(item.bytes(), room_.mutable_data<std::byte>() + std::exchange(filled_, end));
    ++count_;
  }

  Tensor Stacked() && {
    sizes_.insert(sizes_.begin(), count_);
    if (std::ssize(room_.bytes()) > 2 * filled_) Reserve(filled_);
    return {dtype_, std::move(sizes_), room_.storage(), room_.bytes().first(filled_)};
  }

 private:
  void Reserve(int64_t bytes) {
    Tensor room = Tensor::Allocate(DType::kUInt8, {bytes});
    std::ranges::copy(room_.bytes().first(filled_), room.mutable_data<std::byte>());
    room_ = std::move(room);
  }

  DType dtype_ = DType::kUnknown;
  Ints sizes_;
  int64_t count_ = 0;
  Tensor room_;
  int64_t filled_ = 0;  // Of its bytes.
};

// Appends the scan outputs of a loop that never ran. Their other sizes are those that inference finds, or else 0.
void AppendEmptyScans(const Node& node, const Frame& frame, const ExpanderInfer& infer, std::vector<Tensor>& results) {
  Abstracts operands;
  operands.reserve(node.inputs.size() + node.captures.size());
  const auto abstracts = [&](const ValueIds& values) {
    std::vector<const Abstract*> list;
    for (const ValueId value : values) {
      list.push_back(value == kNoValue ? nullptr : &operands.emplace_back(Abstract::Of(frame[value]).type()));
    }
    return list;
  };
  const Abstract present;
  const Abstracts outputs = infer.Infer({node.op, abstracts(node.inputs), abstracts(node.captures),
                                         std::vector<const Abstract*>(node.outputs.size(), &present)});
  for (size_t i = results.size(); i < outputs.size(); ++i) {
    Ints sizes = {0};
    for (int64_t axis = 1; outputs[i].shape.has_rank() && axis < outputs[i].shape.rank(); ++axis) {
      sizes.push_back(outputs[i].shape[axis].is_static() ? outputs[i].shape[axis].size() : 0);
    }
    results.push_back(Tensor::Allocate(outputs[i].dtype, std::move(sizes)));
  }
}

// The body takes (iteration, condition, carried...) and gives (condition, carried..., scan outputs...).
class LoopRun {
 public:
  LoopRun(const Node& node, const Program& body, const Frame& frame)
      : node_(node),
        body_(body),
        frame_(frame),
        trip_count_(Control(0, "trip count", std::numeric_limits<int64_t>::max())),
        goes_on_(Control(1, "condition", 1) != 0),
        inner_(FrameWithCaptures(body, node, frame)),
        counter_sizes_(ControlInput(body.graph(), 0, DType::kInt64).sizes()) {
    for (size_t i = 2; i < node.inputs.size(); ++i) carried_.push_back(frame[node.inputs[i]]);
    spares_.resize(carried_.size());
    scans_.resize(body.graph().outputs.size() - 1 - carried_.size());
    inner_[body.graph().inputs[1].value] = ControlInput(body.graph(), 1, DType::kBool);
  }

  int64_t trip_count() const { return trip_count_; }
  bool is_over() const { return !goes_on_ || iteration_ >= trip_count_; }

  void Step(Workspace& workspace) {
    InterruptionCheck::Poll();
    const Graph& graph = body_.graph();
    Tensor& counter = inner_[graph.inputs[0].value];
    // The body may have carried the last one on.
    if (counter.storage().use_count() != 1) counter = Tensor::Allocate(DType::kInt64, counter_sizes_);
    *counter.mutable_data<int64_t>() = iteration_;
    destinations_.clear();
    for (size_t i = 0; i < carried_.size(); ++i) {
      Tensor& input = inner_[graph.inputs[2 + i].value];
      std::swap(input, spares_[i]);
      input = carried_[i];
      const bool is_ours = spares_[i].storage().use_count() == 1;
      if (is_ours) destinations_.push_back({graph.outputs[1 + i].value, &spares_[i]});
    }
    std::ranges::sort(destinations_, {}, &Destination::value);
    WithContext([&] { return Format("iteration {}", iteration_); },
                [&] { body_.Run(inner_, workspace, destinations_); });

    auto output = graph.outputs.begin();
    goes_on_ = OnlyElement(inner_[output++->value], "body's condition") != 0;
    for (Tensor& value : carried_) value = inner_[output++->value];
    for (ScanOutput& scan : scans_) scan.Append(inner_[output++->value], trip_count_);
    ++iteration_;
  }

  std::vector<Tensor> Finish(const ExpanderInfer& infer) {
    if (iteration_ > 0) {
      for (ScanOutput& scan : scans_) carried_.push_back(std::move(scan).Stacked());
    } else if (carried_.size() < node_.outputs.size()) {
      AppendEmptyScans(node_, frame_, infer, carried_);
    }
    return std::move(carried_);
  }

 private:
  int64_t Control(size_t index, std::string_view what, int64_t absent) const {
    const bool given = index < node_.inputs.size() && node_.inputs[index] != kNoValue;
    return given ? OnlyElement(frame_[node_.inputs[index]], what) : absent;
  }

  const Node& node_;
  const Program& body_;
  const Frame& frame_;
  int64_t trip_count_;
  bool goes_on_;
  Frame inner_;
  Ints counter_sizes_;
  int64_t iteration_ = 0;
  std::vector<Tensor> carried_;
  std::vector<Tensor> spares_;  // What the last step read, for this one to write.
  std::vector<Destination> destinations_;
  std::vector<ScanOutput> scans_;
};

}  // namespace

std::vector<Tensor> RunIf(const Node& node, const Program& then_branch, const Program& else_branch, const Frame& frame,
                          Workspace& workspace) {
  const Program& branch = OnlyElement(frame[node.inputs[0]], "condition") != 0 ? then_branch : else_branch;
  Frame inner = FrameWithCaptures(branch, node, frame);
  branch.Run(inner, workspace);
  std::vector<Tensor> results;
  for (const GraphOutput& output : branch.graph().outputs) results.push_back(inner[output.value]);
  return results;
}

std::vector<Tensor> RunLoop(const Node& node, const Program& body, const Frame& frame, Workspace& workspace,
                            const ExpanderInfer& infer) {
  LoopRun run(node, body, frame);
  while (!run.is_over()) run.Step(workspace);
  return run.Finish(infer);
}

std::vector<std::vector<Tensor>> RunLoopsSideBySide(const Graph& graph, NodeId first,
                                                    const std::vector<const Program*>& bodies, const Frame& frame,
                                                    Workspace& workspace, const ExpanderInfer& infer) {
  // The threads meet after so many, so that Ctrl-C or one loop's error ends the others.
  constexpr int kStepsInTurn = 64;
  const int count = static_cast<int>(bodies.size());
  const auto within = [&](int64_t i, const auto& work) {
    WithContext([&] { return DescribeSource(graph, graph.node(first + static_cast<NodeId>(i))); }, work);
  };
  std::deque<LoopRun> runs;
  for (int i = 0; i < count; ++i) within(i, [&] { runs.emplace_back(graph.node(first + i), *bodies[i], frame); });
  workspace.of_team.resize(std::max(workspace.of_team.size(), bodies.size()));
  const int threads = ThreadsHere();
  // A thread whose loop ends early had better help the others.
  const auto is_as_long = [&](const LoopRun& run) { return run.trip_count() == runs[0].trip_count(); };
  const int own_threads = std::ranges::all_of(runs, is_as_long) ? std::max(1, threads / count) : threads;
  const auto take_turn = [&](int64_t i, int64_t /*worker*/) {
    const WorkerLimit limit(own_threads);
    within(i, [&] {
      for (int step = 0; step < kStepsInTurn && !runs[i].is_over(); ++step) runs[i].Step(workspace.of_team[i]);
    });
  };
  while (!std::ranges::all_of(runs, &LoopRun::is_over)) {
    ForEachOnWorkers(count, std::min(count, threads), LoopBody(take_turn));
  }
  std::vector<std::vector<Tensor>> results(count);
  for (int i = 0; i < count; ++i) within(i, [&] { results[i] = runs[i].Finish(infer); });
  return results;
}

}  // namespace opexpand::inline internal
