#include "opexpand/python/requests.h"

#include "opexpand/ir/error.h"

namespace opexpand::python {
namespace {

template <class T>
void Read(const Object& options, const char* name, T& into) {
  into = FromPython<T>(options.Attr(name));
}

// Each is an array, or a text as on the command line, or None.
std::vector<InputValue> InputValuesOf(const Object& values) {
  std::vector<InputValue> read;
  for (const auto& [name, value] : FromPython<std::map<std::string, Object>>(values)) {
    InputValue& added = read.emplace_back(name);
    if (PyUnicode_Check(value.get())) {
      added.text = FromPython<std::string>(value);
    } else {
      added.tensor = FromPython<Tensor>(value);
    }
  }
  return read;
}

BackendRequest BackendOf(const Object& options) {
  BackendRequest backend;
  Read(options, "backend", backend.name);
  Read(options, "backend_python", backend.python);
  Read(options, "learn", backend.learn);
  Read(options, "save_failure", backend.save_failure);
  Read(options, "save_compiled", backend.save_compiled);
  Read(options, "backend_timeout", backend.timeout);
  Read(options, "backend_budget", backend.budget);
  return backend;
}

SurgeryRequest SurgeryOf(const Object& options) {
  SurgeryRequest surgery;
  Read(options, "then", surgery.then);
  Read(options, "connect", surgery.connect);
  Read(options, "batch", surgery.batch);
  Read(options, "pixels", surgery.pixels);
  Read(options, "mean", surgery.mean);
  Read(options, "std", surgery.std_dev);
  Read(options, "bgr", surgery.bgr);
  return surgery;
}

ModelPreparation PreparationOf(const Object& options) {
  ModelPreparation preparation = {.dims = DimsOf(options.Attr("dims")),
                                  .constants = InputValuesOf(options.Attr("const"))};
  for (const auto& shape : FromPython<std::map<std::string, Ints>>(options.Attr("shapes"))) {
    preparation.shapes.emplace_back(shape);
  }
  Read(options, "const_defaults", preparation.const_defaults);
  Read(options, "from_", preparation.from);
  Read(options, "to", preparation.to);
  preparation.surgery = SurgeryOf(options);
  Read(options, "pad_nms", preparation.pad_nms);
  Read(options, "convert", preparation.conversions);
  return preparation;
}

}  // namespace

NamedBounds DimsOf(const Object& dims) {
  NamedBounds bounds;
  for (const auto& [name, range] : FromPython<std::map<std::string, std::pair<int64_t, int64_t>>>(dims)) {
    if (range.first < 0 || range.first > range.second) {
      ThrowInvalid("dim '{}' can't be from {} to {}", name, range.first, range.second);
    }
    bounds[name] = {range.first, range.second};
  }
  return bounds;
}

ComparisonRequest ComparisonOf(const Object& options) {
  ComparisonRequest request;
  Read(options, "inputs_path", request.inputs);
  for (auto& [inputs, expected] : FromPython<std::vector<std::pair<Feeds, Feeds>>>(options.Attr("samples"))) {
    request.samples.push_back(
        {Format("given sample {}", request.samples.size()), std::move(inputs), std::move(expected)});
  }
  Read(options, "rtol", request.rtol);
  Read(options, "atol", request.atol);
  Read(options, "ort", request.ort);
  Read(options, "ort_ops", request.ort_ops);
  Read(options, "save_failure", request.save_failure);
  return request;
}

CheckRequest CheckRequestOf(const Object& options) {
  CheckRequest request = {.preparation = PreparationOf(options), .backend_samples = ComparisonOf(options)};
  Read(options, "target", request.target);
  Read(options, "opset", request.opset);
  Read(options, "expand", request.expand);
  Read(options, "keep", request.keep);
  Read(options, "allow_approximate", request.allow_approximate);
  Read(options, "implicit_casts", request.implicit_casts);
  Read(options, "simplify", request.simplify);
  Read(options, "cache", request.cache);
  Read(options, "chunk", request.chunk);
  Read(options, "dump_passes", request.dump_passes);
  if (BackendRequest backend = BackendOf(options); !backend.name.empty()) request.backend = std::move(backend);
  Read(options, "min_snr", request.min_snr_db);
  if (const Object next = options.Attr("next_sample"); !next.is_none()) {
    request.preparation.next_sample = [function = Shared(next),
                                       count = std::make_shared<int64_t>()]() -> std::optional<Sample> {
      const Locked lock;
      const Object inputs = Invoke(*function);
      if (inputs.is_none()) return std::nullopt;
      return Sample{Format("given sample {}", (*count)++), FromPython<Feeds>(inputs)};
    };
  }
  request.preparation.range_inputs = request.backend_samples.inputs;
  request.preparation.range_samples = request.backend_samples.samples;
  if (FromPython<bool>(options.Attr("verbose"))) {
    request.observer.trace = [](const std::string& line) {
      const Locked lock;
      Invoke(Bridge("trace"), line);
    };
  }
  return request;
}

}  // namespace opexpand::python
