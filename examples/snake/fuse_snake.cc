// A pattern that finds a spelt-out Snake, for a backend that has the op. Load it after the plugin that declares the op.
#include <opexpand/toolkit/plugin.h>

using namespace opexpand;

OPEXPAND_PLUGIN(toolkit) {
  toolkit.patterns().Add(
      "snake", [](Emitter& e, Value x, Value alpha) { return x + e.Pow(e.Sin(alpha * x), 2) / alpha; },
      [](Emitter& e, Value x, Value alpha) {
        if (alpha.rank() > x.rank()) Decline("alpha raises the rank");
        return e.Emit("com.example.Snake", {x}, {{"alpha", alpha.number()}});
      });
}
