#include "opexpand/emitter/emitter.h"

#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace opexpand {
namespace {

using test::ErrorOf;
using test::Mismatch;
using test::TensorOf;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class EmitterTest : public testing::Test {
 protected:
  Value Input(DType dtype, Shape shape = Dims{Dim::Symbol("n"), 4}) {
    return e.Input(Format("x{}", inputs++), {.dtype = dtype, .shape = std::move(shape)});
  }

  Strings OpsFor(const Values& results) {
    const Graph graph = e.Finish(results);
    Strings ops;
    for (const Node& node : graph.nodes()) ops.push_back(node.op.name());
    return ops;
  }

  std::vector<Tensor> Run(const Values& results, const Feeds& feeds) {
    return test::RunModel({.graph = e.Finish(results)}, feeds);
  }

  Emitter e{test::SharedToolkit().ops(), test::SharedToolkit().infer()};
  int inputs = 0;
};

TEST_F(EmitterTest, CastsEachValueOncePerType) {
  const Value half = Input(DType::kFloat16);
  const Value single = Input(DType::kFloat32);
  const Value result = (half + single) * half;
  EXPECT_EQ(ToString(result.abstract()), "float32[n,4]");
  EXPECT_THAT(OpsFor(result), ElementsAre("Cast", "Add", "Mul"));
}

TEST_F(EmitterTest, CastsOnlyWithinASignatureGroup) {
  const Value result = e.Where(Input(DType::kBool), Input(DType::kInt8), Input(DType::kUInt8));
  EXPECT_EQ(result.dtype(), DType::kInt16);
  EXPECT_THAT(OpsFor(result), ElementsAre("Cast", "Cast", "Where"));
}

TEST_F(EmitterTest, RefusesTypesWithNoCommonOne) {
  EXPECT_THAT(ErrorOf([&] { Input(DType::kUInt64) + Input(DType::kInt8); }),
              AllOf(HasSubstr("Add"), HasSubstr("uint64"), HasSubstr("int8")));
}

TEST_F(EmitterTest, AScalarTakesTheTensorsTypeUnlessItIsOfAHigherKind) {
  EXPECT_EQ((Input(DType::kInt8) * 0.5).dtype(), DType::kFloat32);
  EXPECT_EQ((Input(DType::kBool) + 2).dtype(), DType::kInt64);
  const Value result = e.Pow(2 - Input(DType::kFloat16) * 0.5, 3);
  EXPECT_EQ(result.dtype(), DType::kFloat16);
  EXPECT_THAT(OpsFor(result), ElementsAre("Mul", "Sub", "Pow"));
}

TEST_F(EmitterTest, RefusesAScalarThatItsTypeLoses) {
  EXPECT_THAT(ErrorOf([&] { Input(DType::kFloat16) + 1e5; }), HasSubstr("overflows float16"));
  EXPECT_THAT(ErrorOf([&] { Input(DType::kFloat16) + 1e-12; }), HasSubstr("rounds to 0 in float16"));
  EXPECT_THAT(ErrorOf([&] { Input(DType::kUInt8) + -1; }), HasSubstr("overflows uint8"));
  EXPECT_THAT(ErrorOf([&] { Input(DType::kInt8) + 128; }), HasSubstr("overflows int8"));
}

TEST_F(EmitterTest, DropsNodesThatChangeNothing) {
  Value x = Input(DType::kFloat16);
  x = e.Cast(e.Cast(x, DType::kFloat32), DType::kFloat16);
  x = e.SwapAxes(e.SwapAxes(x, 0, 1), 1, 0);
  x = e.Reshape(e.Reshape(x, {x.size(0), 2, 2}), {x.size(0), 4});
  x = e.Concat({e.Slice(e.Expand(x * 1 + 0, {1, 4}), 0, 0)}, 0);
  EXPECT_THAT(OpsFor(x), IsEmpty());
}

TEST_F(EmitterTest, KeepsNodesThatOnlyLookIdle) {
  const Value x = Input(DType::kFloat32);
  const Value rounded = e.Cast(e.Cast(x, DType::kFloat16), DType::kFloat32);
  const Value higher = x * e.Constant(TensorOf("[[[1]]]"));
  EXPECT_THAT(OpsFor({rounded, higher, e.Slice(x, 1, -1, -Emitter::kEnd, -1), 0 - x}),
              ElementsAre("Cast", "Cast", "Mul", "Slice", "Sub"));
}

TEST_F(EmitterTest, MergesPureNodesButNotRandomOnes) {
  const Value x = Input(DType::kFloat32);
  EXPECT_TRUE(e.Exp(x).SameAs(e.Exp(x)));
  EXPECT_FALSE(e.Emit("RandomNormalLike", {x}).SameAs(e.Emit("RandomNormalLike", {x})));
}

TEST_F(EmitterTest, FoldsArithmeticOnFixedSizesAndKeepsSymbols) {
  const Value x = Input(DType::kFloat32);
  EXPECT_THAT((x.size(1) * 3 - 2).ints(), ElementsAre(10));
  EXPECT_EQ(ToString(e.MergeAxes(x, 0).shape()), "[4*n]");
  EXPECT_TRUE(x.size(0).SameAs(x.size(0)));
  EXPECT_FALSE(x.size(0).SameAs(Input(DType::kInt32).size(0))) << "a size is read from the tensor that has it";
}

TEST_F(EmitterTest, OrdersNodesFromTheResults) {
  const Value x = Input(DType::kFloat32);
  const Value second = e.Cos(x);
  e.Tanh(x);
  const Value first = e.Sin(x);
  EXPECT_THAT(OpsFor(first - second), ElementsAre("Sin", "Cos", "Sub"));
}

TEST_F(EmitterTest, DeclinesByNamingWhatIsUnknown) {
  EXPECT_EQ(ErrorOf([&] { e.Exp(Input(DType::kFloat32, Shape())).rank(); }), "needs the rank of the output of Exp");
  EXPECT_THAT(ErrorOf([&] { Input(DType::kFloat32).static_size(0); }), HasSubstr("fixed size on axis 0 of 'x1'"));
}

TEST_F(EmitterTest, NestedBodiesCaptureOuterValuesAndCarriedValuesMayGrow) {
  const Value x = Input(DType::kFloat32, Dims{1});
  const Value y = Input(DType::kFloat32, Dims{1});
  const Values results = e.Loop(3, Value(), x, [&](Value i, const Values& carried) {
    const Value next = e.If(i == 1, [&] { return Values(-x); }, [&] { return Values(y); })[0];
    return Emitter::LoopStep{e.Concat({carried[0], next}, 0), e.SizeOf(carried[0])};
  });
  const std::vector<Tensor> outputs = Run(results, {{"x0", TensorOf("[5]")}, {"x1", TensorOf("[7]")}});
  EXPECT_EQ(Mismatch(outputs[0], TensorOf("[5, 7, -5, 7]")), "");
  EXPECT_EQ(Mismatch(outputs[1], TensorOf("[1, 2, 3]", DType::kInt64)), "");
}

TEST_F(EmitterTest, RefusesAValueThatEscapedItsBody) {
  const Value x = Input(DType::kFloat32);
  Value inner;
  e.If(Input(DType::kBool, Shape::Scalar()), [&] { return Values(inner = e.Exp(x)); }, [&] { return Values(x); });
  EXPECT_THAT(ErrorOf([&] { inner + x; }), HasSubstr("outside the graph"));
}

}  // namespace
}  // namespace opexpand
