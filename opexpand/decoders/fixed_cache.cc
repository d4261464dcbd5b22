#include "opexpand/decoders/fixed_cache.h"

#include <algorithm>

#include "opexpand/decoders/finite_masks.h"
#include "opexpand/decoders/fixed_shapes.h"
#include "opexpand/decoders/positions.h"
#include "opexpand/decoders/states.h"
#include "opexpand/expander/lower.h"
#include "opexpand/ir/order.h"

namespace opexpand::decoders {
namespace {

// The last chunk of a cache can't be used by prefill unless it is full, so it must be a small part.
int64_t DefaultChunk(int64_t length) { return std::clamp<int64_t>(length / 4, 1, 64); }

void RequireFixedDims(const Anatomy& anatomy) {
  Strings fixes;
  for (const std::string& name : anatomy.open_dims) fixes.push_back(Format("--dim {}=SIZE", name));
  if (!fixes.empty()) ThrowUnsupported("it has dims that count neither rows nor tokens; give {}", Join(fixes, " "));
  if (!anatomy.open_inputs.empty()) {
    ThrowUnsupported("input '{0}' has a dynamic dim without a name; give --shape {0}=SIZES", anatomy.open_inputs[0]);
  }
}

void AddPort(Port port, Interface& interface) {
  if (interface.Find(port.role) != nullptr) return;
  while (interface.Find(port.name) != nullptr) port.name = "decoder_" + port.name;
  interface.ports.push_back(std::move(port));
}

class Converter {
 public:
  Converter(const Model& source, const Anatomy& anatomy, const Context& context, const KernelRegistry& kernels)
      : source_(source), anatomy_(anatomy), context_(context), kernels_(kernels) {}

  FixedDecoder Run(int64_t length, int64_t chunk) && {
    interface_ = {length, chunk, anatomy_.batch, anatomy_.first.has_value(), anatomy_.ports};
    AddPort({"attention_mask", Role::kMask, 1}, interface_);
    AddPort({"cache_length", Role::kCacheLength}, interface_);
    const StepSizes of_prefill = {length, chunk, interface_.prefills_once};
    const StepSizes of_decode = {length, 1};
    // Only a step of several tokens shows which axis of a result counts them.
    const StepSizes telling = {length, anatomy_.takes_one_token ? 1 : std::max<int64_t>(chunk, 2), of_prefill.is_first};
    const Graph step = StepOf(telling);
    ClassifyOutputs(step, telling, interface_);
    Model prefill = Fix(telling.chunk == chunk ? step : StepOf(of_prefill), of_prefill);
    Model decode = Fix(StepOf(of_decode), of_decode);
    RequireTablesLongEnough(decode.graph, interface_, context_, kernels_);
    return {std::move(interface_), std::move(prefill), std::move(decode)};
  }

 private:
  Graph StepOf(const StepSizes& sizes) const {
    Graph step = AsStep(sizes.is_first ? *anatomy_.first : anatomy_.later, anatomy_, sizes, context_);
    DropIdleOutputs(step, interface_);
    return step;
  }

  Model Fix(const Graph& step, const StepSizes& sizes) const {
    Graph graph = RemoveDeadNodes(FixShapes(RemoveDeadNodes(step), interface_, sizes, context_));
    graph = WithWavesTabulated(std::move(graph), interface_, sizes.chunk, context_, kernels_);
    // Rules may have emitted ops that the source's opset lacks.
    const int opset = std::max(source_.opset, kOldestOpset);
    graph =
        Lower(graph, context_, {.legality = [&](const Call& call) { return context_.spelling(call, opset); }}).graph;
    graph = Pruned(WithFiniteMasks(std::move(graph), context_), [&](const std::string& input) {
      return !sizes.is_first && interface_.Find(input)->role == Role::kCache;
    });
    for (GraphOutput& output : graph.outputs) output.declared = graph.value(output.value).abstract.type();
    return {std::move(graph), opset, source_.other_opsets, source_.ir_version, {}, source_.extras, true};
  }

  const Model& source_;
  const Anatomy& anatomy_;
  const Context& context_;
  const KernelRegistry& kernels_;
  Interface interface_;
};

}  // namespace

FixedDecoder FixCache(const Model& source, const Anatomy& anatomy, int64_t length, std::optional<int64_t> chunk,
                      const Context& context, const KernelRegistry& kernels) {
  constexpr int64_t kLongest = int64_t{1} << 20;
  if (length < 1 || length > kLongest) ThrowInvalid("a cache has from 1 to {} rows, not {}", kLongest, length);
  if (chunk && (*chunk < 1 || *chunk > length)) ThrowInvalid("--chunk must be from 1 to {}, not {}", length, *chunk);
  if (anatomy.takes_one_token && chunk > 1)
    ThrowUnsupported("the model takes one token at a time, so --chunk must be 1");
  RequireFixedDims(anatomy);
  return Converter(source, anatomy, context, kernels)
      .Run(length, chunk.value_or(anatomy.takes_one_token ? 1 : DefaultChunk(length)));
}

}  // namespace opexpand::decoders
