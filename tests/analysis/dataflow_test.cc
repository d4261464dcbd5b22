#include "opexpand/analysis/dataflow.h"

#include <gmock/gmock.h>

#include "opexpand/analysis/parameters.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

template <class Fact>
Fact At(const Graph& graph, const GraphFacts<Fact>& facts, std::string_view name) {
  return facts[std::ranges::find(graph.values(), name, &GraphValue::name) - graph.values().begin()];
}

// The names of the main graph's inputs that reach a value, or of the outputs' values that it reaches.
template <bool forwards>
struct Reach {
  using Fact = std::set<std::string>;
  static constexpr bool kForwards = forwards;

  static Fact Start(const Graph& graph, ValueId id, bool in_body) {
    const auto count = forwards ? std::ranges::count(graph.inputs, id, &GraphInput::value)
                                : std::ranges::count(graph.outputs, id, &GraphOutput::value);
    return in_body || count == 0 ? Fact() : Fact{graph.value(id).name};
  }
  static Fact Join(Fact a, Fact b, int /*round*/) {
    a.merge(b);
    return a;
  }
  static void Step(const Graph& /*graph*/, const Node& node, GraphFacts<Fact>& facts) {
    for (const ValueId operand : node.op.HasSubgraphs() ? ValueIds() : node.Operands()) {
      facts[forwards ? node.outputs[0] : operand] = Join(facts[operand], facts[node.outputs[0]], 0);
    }
  }
};

// Each iteration moves the states one place on, so only the third brings `k` to the last.
constexpr const char* kShifting = R"(
  g (int64 n, float a, float b, float c, float d, float k) => (float p, float q, float r, float s) {
    p, q, r, s = Loop(n, , a, b, c, d) <body = body (int64 i, bool go, float w, float x, float y, float z) =>
                                                    (bool go2, float w2, float x2, float y2, float z2) {
      go2 = Identity(go)  w2 = Neg(k)  x2 = Neg(w)  y2 = Neg(x)  z2 = Neg(z) }> })";

TEST(Dataflow, ReachesALoopsFixedPointForwards) {
  const Graph graph = Parse(kShifting).graph;
  const auto facts = Dataflow(Reach<true>()).Solve(graph);
  EXPECT_THAT(At(graph, facts, "r"), testing::ElementsAre("a", "b", "c", "k"));
  EXPECT_THAT(At(graph, facts, "s"), testing::ElementsAre("d"));
}

TEST(Dataflow, ReachesALoopsFixedPointBackwards) {
  const Graph graph = Parse(kShifting).graph;
  const auto facts = Dataflow(Reach<false>()).Solve(graph);
  EXPECT_THAT(At(graph, facts, "k"), testing::ElementsAre("p", "q", "r"));
  EXPECT_THAT(At(graph, facts, "b"), testing::ElementsAre("q", "r"));
}

TEST(Sources, TellSizesFromContentsAndChance) {
  const Graph graph = SharedToolkit()
                          .Inferred(Parse(R"(
    g (float[n] x, int64[2] i) => (y, z, g) <float k = {2}> {
      s = Shape(x)  c = Neg(k)  y = Expand(c, s)  r = RandomNormal<shape = [1]>()  z = Add(r, x)
      j = Abs(i)  g = Gather(x, j) })"))
                          .graph;
  const GraphFacts<Sources> sources = TraceSources(graph);
  EXPECT_EQ(At(graph, sources, "c"), 0);
  EXPECT_EQ(At(graph, sources, "y"), kFromSizes);
  EXPECT_EQ(At(graph, sources, "z"), kFromData | kFromChance);
  const GraphFacts<char> parameters = TraceParameters(graph, sources);
  EXPECT_TRUE(At(graph, parameters, "i"));
  EXPECT_FALSE(At(graph, parameters, "x"));
}

}  // namespace
}  // namespace opexpand::test
