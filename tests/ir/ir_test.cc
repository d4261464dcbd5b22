// Dims against arithmetic on numbers, the 16-bit floats against their definitions, and the graph's orderings.
#include <cmath>
#include <functional>
#include <random>

#include <boost/graph/graph_concepts.hpp>
#include <gmock/gmock.h>

#include "opexpand/ir/boost_graph.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/half.h"
#include "opexpand/ir/order.h"

namespace opexpand {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

BOOST_CONCEPT_ASSERT((boost::IncidenceGraphConcept<Graph>));
BOOST_CONCEPT_ASSERT((boost::VertexListGraphConcept<Graph>));

int64_t Floor(int64_t a, int64_t b) { return std::floor(static_cast<double>(a) / b); }

struct Operator {
  const char* name;
  Dim (*on_dims)(const Dim&, const Dim&);
  int64_t (*on_numbers)(int64_t, int64_t);
  bool divides = false;
};

constexpr Operator kOperators[] = {
    {"+", operator+, [](int64_t a, int64_t b) { return a + b; }},
    {"-", operator-, [](int64_t a, int64_t b) { return a - b; }},
    {"*", operator*, [](int64_t a, int64_t b) { return a * b; }},
    {"min", Min, [](int64_t a, int64_t b) { return std::min(a, b); }},
    {"max", Max, [](int64_t a, int64_t b) { return std::max(a, b); }},
    {"floor/", FloorDiv, Floor, true},
    {"ceil/", CeilDiv, [](int64_t a, int64_t b) { return -Floor(-a, b); }, true},
};

// A dim, with its value under each assignment of the symbols.
struct Term {
  Dim dim;
  Ints values;
};

// n is in [0, 5], which its dim knows only from below, and m in [1, 4].
std::vector<Term> Leaves() {
  std::vector<Term> terms = {{Dim::Symbol("n")}, {Dim::Symbol("m", 1, 4)}, {Dim::Between(-2, 3)}};
  for (int64_t i = 0; i < 24; ++i) {
    terms[0].values.push_back(i % 6);
    terms[1].values.push_back(i / 6 + 1);
    terms[2].values.push_back(i * 5 % 6 - 2);
  }
  for (const int64_t number : {-3, -1, 0, 1, 2, 4}) terms.push_back({number, Ints(24, number)});
  return terms;
}

TEST(Dim, RandomExpressionsHoldTheirValues) {
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::vector<Term> terms = Leaves();
    for (int step = 0; step < 25; ++step) {
      const Term a = terms[random() % terms.size()];
      const Term b = terms[random() % terms.size()];
      const Operator& op = kOperators[random() % std::size(kOperators)];
      if (op.divides && std::ranges::count(b.values, 0) > 0) continue;
      Term result{op.on_dims(a.dim, b.dim)};
      for (size_t i = 0; i < a.values.size(); ++i) {
        result.values.push_back(op.on_numbers(a.values[i], b.values[i]));
        ASSERT_TRUE(result.dim.MayBe(result.values.back()))
            << Format("{} {} {} is {}, but may be {}", a.dim, op.name, b.dim, result.dim, result.values.back());
      }
      for (const Term& other : terms) {
        if (!ProvablyEqual(other.dim, result.dim)) continue;
        ASSERT_EQ(other.values, result.values) << Format("{} {} {} is not {}", a.dim, op.name, b.dim, other.dim);
      }
      const auto is_modest = [](int64_t value) { return std::abs(value) < 1'000'000; };
      if (std::ranges::all_of(result.values, is_modest)) terms.push_back(std::move(result));
    }
  }
}

TEST(Dim, FormulasCancel) {
  const Dim batch = Dim::Symbol("batch");
  const Dim seq = Dim::Symbol("seq", 1, 512);
  EXPECT_EQ(ToString(ExactDiv(batch * seq * 768, batch * 64)), "12*seq{12..6144}");
  EXPECT_EQ(ToString(batch + seq - batch), "seq{1..512}");
  EXPECT_EQ(ToString(FloorDiv(seq * 2 + 1, 2)), "seq{1..512}");
  EXPECT_FALSE(ProvablyEqual(FloorDiv(seq, 2) * 2, seq));
  EXPECT_FALSE(ProvablyEqual(Dim(), Dim()));
}

TEST(Dim, OverflowIsNeverASize) {
  const Dim huge = int64_t{1} << 62;
  EXPECT_FALSE((huge + huge).is_static());
  EXPECT_FALSE((huge * 4).is_static());
  EXPECT_EQ((Dim() * huge + 1).max(), Dim::kUnbounded);
}

// Checks each finite value against sign, exponent and fraction, and each midpoint against ties-to-even.
template <class Half>
void CheckHalf(int fraction_bits, int bias) {
  const int infinity = (2 * bias + 1) << fraction_bits;
  const auto value_of = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    return std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0), std::max(exponent, 1) - bias - fraction_bits);
  };
  for (int bits = 0; bits < infinity; ++bits) {
    const auto exact = static_cast<float>(value_of(bits));
    ASSERT_EQ(Half(exact).bits, bits);
    ASSERT_EQ(static_cast<float>(Half(-exact)), -exact);
    const auto middle = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(static_cast<float>(Half(INFINITY)), INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(NAN))));
}

TEST(Half, Float16IsExactAndRoundsToEven) { CheckHalf<Float16>(10, 15); }
TEST(Half, Float16HasNumPysNaN) { EXPECT_EQ(Float16(NAN).bits, 0x7E00); }
TEST(Half, BFloat16IsExactAndRoundsToEven) { CheckHalf<BFloat16>(7, 127); }

// Node i is named after its number, computes value i, and reads those listed.
Graph GraphOf(const std::vector<ValueIds>& inputs, ValueId output) {
  OpRegistry ops;
  ops.Declare("Op");
  Graph graph;
  for (size_t i = 0; i < inputs.size(); ++i) graph.AddValue({.name = Format("v{}", i)});
  for (ValueId i = 0; i < std::ssize(inputs); ++i) {
    graph.AddNode({.op = Operation(ops.Get("Op")), .inputs = inputs[i], .outputs = {i}, .name = Format("{}", i)});
  }
  graph.AddOutput(output);
  return graph;
}

Strings NodeNames(const Graph& graph) {
  Strings names;
  for (const Node& node : graph.nodes()) names.push_back(node.name);
  return names;
}

TEST(Order, ProducersGoFirstAndAValidOrderStays) {
  EXPECT_THAT(NodeNames(SortTopologically(GraphOf({{2}, {}, {1}}, 0))), ElementsAre("1", "2", "0"));
  EXPECT_THAT(NodeNames(SortTopologically(GraphOf({{}, {}, {1, kNoValue, 0}}, 2))), ElementsAre("0", "1", "2"));
}

TEST(Order, DeadNodesGo) {
  const Graph graph = GraphOf({{}, {}, {0}, {1, 0}}, 3);
  EXPECT_THAT(NodeNames(RemoveDeadNodes(graph)), ElementsAre("0", "1", "3"));
  EXPECT_THAT(NodeNames(OrderFromResults(graph)), ElementsAre("1", "0", "3"));
}

TEST(Order, ACycleIsNamed) {
  EXPECT_THAT([] { SortTopologically(GraphOf({{}, {2}, {1}}, 0)); },
              ThrowsMessage<Error>(HasSubstr("cycle through node '2'")));
}

TEST(Order, ALongChainNeedsNoDeepStack) {
  std::vector<ValueIds> inputs(200'000);
  for (ValueId i = 0; i + 1 < std::ssize(inputs); ++i) inputs[i] = {i + 1};
  EXPECT_EQ(SortTopologically(GraphOf(inputs, 0)).nodes().back().name, "0");
}

}  // namespace
}  // namespace opexpand
