// The collective ops through the C++ API, in a world of one rank. jobs_test.py runs them under mpiexec.
#include "opexpand/infer/collectives.h"

#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using testing::HasSubstr;

Model ModelOf(const std::string& graph) {
  return SharedToolkit().Parse(R"(<ir_version: 10, opset_import: ["" : 20, "opexpand" : 1]> g )" + graph);
}

TEST(Collectives, TheEmitterKeepsEveryBroadcast) {
  Emitter e(SharedToolkit().ops(), SharedToolkit().infer());
  const Value x = e.Input("x", {.dtype = DType::kFloat16, .shape = Dims{Dim::Symbol("n"), 3}});
  const Value count = e.Cast(7, DType::kInt64);
  const Values results = e.Broadcast({x, count}, 2, "nccl_world_group");
  EXPECT_EQ(ToString(results[0].abstract()), "float16[n,3]");
  EXPECT_FALSE(results[1].abstract().ints());
  e.Broadcast({x, count}, 2, "nccl_world_group");

  const Graph graph = e.Finish({x});
  ASSERT_EQ(graph.node_count(), 2);
  const BroadcastOp op = BroadcastOp::Of(graph.node(1).op);
  EXPECT_EQ(op.root_rank, 2);
  EXPECT_EQ(op.group, kWorldGroup);
}

TEST(Collectives, InferenceAssumesNoGroupSize) {
  const auto result_of = [](const std::string& node) {
    const Graph graph = SharedToolkit().Inferred(ModelOf("(float[n,6] x) => (y) { y = " + node + " }")).graph;
    return graph.value(graph.outputs[0].value).abstract.shape;
  };
  EXPECT_FALSE(result_of("opexpand.AllGather<axis = 1>(x)")[1].is_static());
  EXPECT_FALSE(result_of("opexpand.ReduceScatter<axis = 1>(x)")[1].is_static());
  EXPECT_EQ(ToString(result_of("opexpand.AllGather<group_size = 4>(x)")), "[4*n,6]");
  EXPECT_EQ(ToString(result_of("opexpand.ReduceScatter<axis = -1, group_size = 3>(x)")), "[n,2]");
  EXPECT_THAT(ErrorOf([&] { result_of("opexpand.ReduceScatter<axis = 1, group_size = 4>(x)"); }),
              HasSubstr("4 equal parts"));
  EXPECT_THAT(ErrorOf([&] { result_of("opexpand.Broadcast<root_rank = -1>(x)"); }), HasSubstr("root_rank is -1"));
  EXPECT_THAT(ErrorOf([&] { result_of(R"(opexpand.AllReduce<reduction = "mean">(x))"); }), HasSubstr("mean"));
}

TEST(Collectives, AWorldOfOneRankChangesNothing) {
  const Model model = ModelOf(R"((float[n] x) => (float[?] y, int64 rank, int64 size) {
    a = opexpand.Broadcast<root_rank = 0>(x)
    b = opexpand.AllGather(a)
    c = opexpand.ReduceScatter<reduction = "max">(b)
    y = opexpand.AllReduce<group = "hccl_world_group">(c)
    rank = opexpand.Rank()
    size = opexpand.GroupSize()
  })");
  const std::vector<Tensor> results = RunModel(model, {{"x", TensorOf("[1, -2]")}});
  EXPECT_EQ(Mismatch(results[0], TensorOf("[1, -2]")), "");
  EXPECT_EQ(results[1].IntAt(0), 0);
  EXPECT_EQ(results[2].IntAt(0), 1);
}

TEST(Collectives, GroupsAreChecked) {
  const std::shared_ptr<World> world = World::Join();
  EXPECT_FALSE(world->is_job());
  world->AddGroup("solo", {0});
  EXPECT_EQ(world->GroupNamed("solo").size(), 1);
  EXPECT_THAT(ErrorOf([&] { world->AddGroup("solo", {0}); }), HasSubstr("rank 0 twice"));
  EXPECT_THAT(ErrorOf([&] { world->AddGroup("pair", {0, 1}); }), HasSubstr("the world has size 1"));
  EXPECT_THAT(ErrorOf([&] { world->AddGroup("nccl_world_group", {0}); }), HasSubstr("can't be named"));
  EXPECT_THAT(ErrorOf([&] { world->SizeOf("pair"); }), HasSubstr("unknown group 'pair'"));
}

}  // namespace
}  // namespace opexpand::test
