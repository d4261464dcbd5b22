// The kernels of the collective ops. Each checks with the other ranks that they are at the same op on the same types.
#include <functional>
#include <optional>
#include <utility>

#include "opexpand/distributed/world.h"
#include "opexpand/kernels/conversion.h"
#include "opexpand/kernels/strided_copy.h"

namespace opexpand {
namespace {

int64_t BytesOf(const Abstract& tensor) { return ByteCount(tensor.dtype, tensor.shape.sizes()); }

// One collective op of fixed shapes, on this rank.
class Meeting {
 public:
  // `details` are the attributes that the ranks must agree on.
  Meeting(std::shared_ptr<World> world, const Call& call, std::string_view details)
      : world_(std::move(world)), group_(world_->GroupNamed(GroupOf(call.op))) {
    Strings types;
    for (size_t i = 0; i < call.inputs.size(); ++i) types.push_back(ToString(call.Input(i).type()));
    intent_ = IntentOf(group_, Format("{}<{}>({})", call.op.signature().type(), details, Join(types)));
  }

  const Group& group() const { return group_; }

  // Shapes that were inferred without JobInfer may be meant for another number of ranks.
  void RequireOnePartEach(const Abstract& whole, const Abstract& part) const {
    if (BytesOf(whole) != BytesOf(part) * group_.size()) {
      ThrowInvalid("{} is not one {} for each of the {} ranks of group '{}'", whole, part, group_.size(), group_.name);
    }
  }

  // Calls exchange(transport, members).
  template <class Exchange>
  void Run(const Exchange& exchange) const {
    const auto with_members = [&](Transport& transport) { exchange(transport, group_.members); };
    world_->Meet(group_, intent_, std::cref(with_members));
  }

 private:
  std::shared_ptr<World> world_;
  Group group_;
  Intent intent_;
};

Ints BytesOfResults(const Call& call) {
  Ints bytes;
  for (size_t i = 0; i < call.outputs.size(); ++i) bytes.push_back(BytesOf(call.Output(i)));
  return bytes;
}

// What any of the ops comes to in a group of one.
SizedKernel Alone(const Call& call) {
  return {[bytes = BytesOfResults(call)](const Buffers& buffers) {
    for (size_t i = 0; i < bytes.size(); ++i) CopyBytes(buffers.inputs[i], buffers.outputs[i], bytes[i]);
  }};
}

SizedKernel Broadcast(const std::shared_ptr<World>& world, const Call& call) {
  const int root = static_cast<int>(BroadcastOp::Of(call.op).root_rank);
  const Meeting meeting(world, call, Format("root_rank={}", root));
  if (root >= meeting.group().size()) {
    ThrowInvalid("root_rank is {}, but group '{}' has size {}", root, meeting.group().name, meeting.group().size());
  }
  for (const Abstract* input : call.inputs) {
    if (BitWidth(input->dtype) == 0) ThrowUnsupported("no kernel broadcasts {}", *input);
  }
  if (meeting.group().size() == 1) return Alone(call);
  return {[meeting, root, bytes = BytesOfResults(call)](const Buffers& buffers) {
    meeting.Run([&](Transport& transport, const Members& members) {
      for (size_t i = 0; i < bytes.size(); ++i) {
        transport.Broadcast(members, buffers.inputs[i], buffers.outputs[i], bytes[i], root);
      }
    });
  }};
}

SizedKernel AllGather(const std::shared_ptr<World>& world, const Call& call) {
  const Ints sizes = call.Input(0).shape.sizes();
  const int64_t axis = NormalizeAxis(AllGatherOp::Of(call.op).axis, std::ssize(sizes));
  const Meeting meeting(world, call, Format("axis={}", axis));
  meeting.RequireOnePartEach(call.Output(0), call.Input(0));
  const int64_t ranks = meeting.group().size();
  if (ranks == 1) return Alone(call);
  const int64_t bytes = BytesOf(call.Input(0));
  const int64_t outer = AroundAxis(sizes, axis).outer;
  // The parts arrive one after another, which is their place only if no axis comes before theirs.
  std::optional<StridedCopy> interleave;
  if (outer > 1) {
    const Ints blocks = {outer, ranks, bytes / outer};
    interleave.emplace(1, blocks, Ints{bytes / outer, bytes, 1}, DenseStrides(blocks));
  }
  const auto run = [=](const Buffers& buffers) {
    meeting.Run([&](Transport& transport, const Members& members) {
      transport.AllGather(members, buffers.inputs[0], interleave ? buffers.scratch : buffers.outputs[0], bytes);
    });
    if (interleave) (*interleave)(buffers.scratch, buffers.outputs[0]);
  };
  return {run, static_cast<size_t>(interleave ? ranks * bytes : 0)};
}

// The input is [outer, parts, inner], and the result one part's worth. The parts must leave one after another, and
// 16-bit floats travel as float32, so that a sum is rounded once.
SizedKernel Reduce(const Meeting& meeting, const Call& call, Reduction reduction, int64_t outer, int64_t parts) {
  if (meeting.group().size() == 1) return Alone(call);
  const DType dtype = call.Input(0).dtype;
  const DType wide = ComputeType(dtype);
  const int64_t count = ElementCount(call.Output(0).shape.sizes());
  ScratchPlan scratch;
  std::optional<Conversion> before;
  std::optional<Conversion> after;
  if (count > 0 && (wide != dtype || outer > 1)) {
    const int64_t inner = count / outer;
    before.emplace(dtype, wide, Ints{parts, outer, inner}, Ints{inner, parts * inner, 1});
    scratch.Reserve(parts * count * ByteWidth(wide));
  }
  if (wide != dtype) after.emplace(wide, dtype, Ints{count}, Ints{1});
  const int64_t result_at = scratch.Reserve(after ? count * ByteWidth(wide) : 0);
  const auto exchange = parts == 1 ? &Transport::AllReduce : &Transport::ReduceScatter;
  const auto run = [=](const Buffers& buffers) {
    if (before) (*before)(buffers.inputs[0], buffers.scratch);
    void* result = after ? Advance(buffers.scratch, result_at) : buffers.outputs[0];
    meeting.Run([&](Transport& transport, const Members& members) {
      (transport.*exchange)(members, before ? buffers.scratch : buffers.inputs[0], result, count, wide, reduction);
    });
    if (after) (*after)(result, buffers.outputs[0]);
  };
  return {run, static_cast<size_t>(scratch.bytes())};
}

SizedKernel AllReduce(const std::shared_ptr<World>& world, const Call& call) {
  const Reduction reduction = AllReduceOp::Of(call.op).reduction;
  return Reduce(Meeting(world, call, ToString(reduction)), call, reduction, 1, 1);
}

SizedKernel ReduceScatter(const std::shared_ptr<World>& world, const Call& call) {
  const ReduceScatterOp op = ReduceScatterOp::Of(call.op);
  const Ints sizes = call.Input(0).shape.sizes();
  const int64_t axis = NormalizeAxis(op.axis, std::ssize(sizes));
  const Meeting meeting(world, call, Format("{}, axis={}", op.reduction, axis));
  meeting.RequireOnePartEach(call.Input(0), call.Output(0));
  return Reduce(meeting, call, op.reduction, AroundAxis(sizes, axis).outer, meeting.group().size());
}

SizedKernel Integer(int64_t value) {
  return {[value](const Buffers& buffers) { *static_cast<int64_t*>(buffers.outputs[0]) = value; }};
}

SizedKernel Rank(const std::shared_ptr<World>& world, const Call& call) {
  return Integer(world->GroupNamed(GroupOf(call.op)).rank);
}

SizedKernel GroupSize(const std::shared_ptr<World>& world, const Call& call) {
  return Integer(world->SizeOf(GroupOf(call.op)));
}

// The dtypes whose width in bits is a multiple of this.
DTypeSet TypesOfWidth(int multiple) {
  DTypeSet dtypes;
  for (const DType dtype : DTypeSet::All().ToVector()) {
    if (BitWidth(dtype) != 0 && BitWidth(dtype) % multiple == 0) dtypes = dtypes | DTypeSet{dtype};
  }
  return dtypes;
}

}  // namespace

void RegisterCollectiveKernels(KernelRegistry& kernels, const std::shared_ptr<World>& world) {
  const auto add = [&](const char* op, DTypeSet dtypes, decltype(&Rank) resize) {
    kernels.Add(op, dtypes, [world, resize](const Call& call) -> PreparedKernel {
      // An unknown group is refused now. One that this rank is not in may belong to a branch that it never takes.
      world->SizeOf(GroupOf(call.op));
      return [world, resize](const Call& sized) { return resize(world, sized); };
    });
  };
  add(BroadcastOp::kName, TypesOfWidth(1), Broadcast);
  add(AllGatherOp::kName, TypesOfWidth(8), AllGather);
  add(AllReduceOp::kName, kComputeTypes, AllReduce);
  add(ReduceScatterOp::kName, kComputeTypes, ReduceScatter);
  add(kRankOp, {DType::kInt64}, Rank);
  add(kGroupSizeOp, {DType::kInt64}, GroupSize);
}

}  // namespace opexpand
