// A plugin for the Snake activation, x + sin²(αx) / α.
#include <opexpand/toolkit/plugin.h>

using namespace opexpand;

OPEXPAND_PLUGIN(toolkit) {
  toolkit.rules().Declare("com.example.Snake").Input("x").Output("y").Types("T", kFloatTypes).Attr("alpha", 1.0);
  const auto formula = [](Emitter& e, const Op& op) -> Values {
    const Value wave = e.Sin(op.Float("alpha") * op.Input(0));
    return op.Input(0) + wave * wave / op.Float("alpha");
  };
  toolkit.rules().Add("com.example.Snake", "formula", formula).ComputeInFloat32().Sample(R"(# x = [-1, 0, 2]
# y = [-0.5865891, 0, 2.286375]
(T[3] x) => (y) { y = com.example.Snake<alpha = 2.0>(x) })");
}
