#include "opexpand/passes/pipeline.h"

#include <chrono>

#include "opexpand/passes/pass.h"

namespace opexpand::inline internal {
namespace {

constexpr Pass kPipeline[] = {
    // Bring the source into the forms that the target has.
    {"fold", passes::Fold},
    {"count-loops", passes::CountLoops},
    {"sequences", passes::DissolveSequences},
    {"masked-selections", passes::MaskSelections},
    {"float-indices", passes::HoldIndicesInFloats},
    {"float-products", passes::MultiplyInFloats},
    {"signed-bytes", passes::PreferSignedBytes},
    {"fuse", passes::Fuse},
    {"simplify", passes::Simplify},
    // Expand what it lacks.
    {"legalise", passes::Legalise},
    // Meet its demands on the whole graph.
    {"guard", passes::Guard},
    {"merge-axes", passes::MergeAxes},
    {"explicit-broadcasts", passes::MakeBroadcastsExplicit},
    {"computed-outputs", passes::ComputeOutputs},
    {"byte-inputs", passes::DequantizeByteInputs},
    {"bypass-types", passes::BypassTypes},
    {"replace-types", passes::ReplaceTypes},
    {"legalise-fitted", passes::LegaliseFitted},
    // Tidy up where expansions meet.
    {"clean-up", passes::CleanUp},
    {"fold-emitted", passes::FoldEmitted},
    {"simplify-emitted", passes::Simplify},
    {"restore-units", passes::RestoreUnits},
    {"pin-layouts", passes::PinLayouts},
    {"safe-names", passes::MakeNamesSafe},
};

// Lowering infers what the pass has left, and sees to it that no illegal node gets through.
void RunUsersPass(const PassRegistry::Entry& pass, RewriteState& state) {
  const auto body = [&](Rewriter& rewriter) {
    try {
      pass.body(rewriter, state.target);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& exception) {
      ThrowUnsupported("threw: {}", exception.what());
    }
  };
  if (!state.inferred()) state.Lower();
  WithContext([&] { return "pass " + pass.name; },
              [&] {
                if (state.Apply(body)) state.Lower();
              });
}

void Observed(std::string_view name, RewriteState& state, const std::function<bool()>& run) {
  const auto start = std::chrono::steady_clock::now();
  if (!run() || !state.options.after_pass) return;
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  state.options.after_pass({std::string(name), state.opset, state.graph().node_count(), time.count()}, state.graph());
}

void RunUsersPassesBefore(std::string_view builtin, RewriteState& state) {
  if (state.context.passes == nullptr) return;
  for (const PassRegistry::Entry& pass : state.context.passes->all()) {
    if (pass.before != builtin) continue;
    Observed(pass.name, state, [&] {
      RunUsersPass(pass, state);
      return true;
    });
  }
}

}  // namespace

std::span<const Pass> BuiltinPasses() { return kPipeline; }

void RunPipeline(RewriteState& state) {
  for (const Pass& pass : kPipeline) {
    RunUsersPassesBefore(pass.name, state);
    Observed(pass.name, state, [&] { return pass.run(state); });
  }
  RunUsersPassesBefore("", state);
}

}  // namespace opexpand::inline internal
