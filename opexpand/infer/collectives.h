// The ops by which the ranks of a job exchange tensors: their typed attributes, and inference.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "opexpand/infer/cpp_infer.h"

namespace opexpand {

// The group of all ranks.
inline constexpr const char* kWorldGroup = "world";

// kWorldGroup for its other names, hccl_world_group and nccl_world_group; any other name as it is.
std::string CanonicalGroup(std::string_view name);
// The canonical `group` of any of the ops below, and of opexpand.Rank and opexpand.GroupSize.
std::string GroupOf(const Operation& op);

enum class Reduction { kSum, kMax, kMin };
std::string ToString(Reduction reduction);

// In each of these, Of() reads a node's attributes and throws on a bad one, and attributes() spells them.
// Ranks count within the group.

// Every rank gets the root's tensors.
struct BroadcastOp {
  static constexpr const char* kName = "opexpand.Broadcast";
  int64_t root_rank = 0;
  std::string group = kWorldGroup;

  static BroadcastOp Of(const Operation& op);
  Attributes attributes() const;
};

// Every rank gets the elementwise reduction of all ranks' tensors.
struct AllReduceOp {
  static constexpr const char* kName = "opexpand.AllReduce";
  Reduction reduction = Reduction::kSum;
  std::string group = kWorldGroup;

  static AllReduceOp Of(const Operation& op);
  Attributes attributes() const;
};

// Every rank gets all ranks' tensors, concatenated along the axis.
struct AllGatherOp {
  static constexpr const char* kName = "opexpand.AllGather";
  int64_t axis = 0;
  std::string group = kWorldGroup;
  int64_t group_size = 0;  // What the model was made for, which fixes the result's shape; 0 for any.

  static AllGatherOp Of(const Operation& op);
  Attributes attributes() const;
};

// The reduction of all ranks' tensors is cut into equal parts along the axis, and rank i gets part i.
struct ReduceScatterOp {
  static constexpr const char* kName = "opexpand.ReduceScatter";
  Reduction reduction = Reduction::kSum;
  int64_t axis = 0;
  std::string group = kWorldGroup;
  int64_t group_size = 0;

  static ReduceScatterOp Of(const Operation& op);
  Attributes attributes() const;
};

// Each takes no input, and gives an int64 scalar.
inline constexpr const char* kRankOp = "opexpand.Rank";
inline constexpr const char* kGroupSizeOp = "opexpand.GroupSize";

// This knows no group's size but from the attribute, so a rewritten model runs on any number of ranks.
void RegisterCollectiveInference(CppInfer& infer);

// Inference for a job that is running, in which the size of each group is known.
class JobInfer : public ExpanderInfer {
 public:
  // `base` gives the inference to which all else is left. `size_of` throws for an unknown group.
  JobInfer(std::function<const ExpanderInfer&()> base, std::function<int64_t(const std::string& group)> size_of)
      : base_(std::move(base)), size_of_(std::move(size_of)) {}

  Abstracts Infer(const Call& call) const override;
  const Abstract& GetAbstract(const Graph& graph, ValueId value) const override {
    return base_().GetAbstract(graph, value);
  }
  Shape GetShape(const Graph& graph, ValueId value) const override { return base_().GetShape(graph, value); }
  DType GetDtype(const Graph& graph, ValueId value) const override { return base_().GetDtype(graph, value); }

 private:
  std::function<const ExpanderInfer&()> base_;
  std::function<int64_t(const std::string& group)> size_of_;
};

}  // namespace opexpand
