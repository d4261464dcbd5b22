// The values inside a file's model, from ONNX Runtime.
#pragma once

#include "opexpand/verify/exact_products.h"

namespace opexpand::inline internal {

class ProbedSource : public Probed {
 public:
  // The other model's facts may have fixed sizes where this one's have none. It borrows all its arguments.
  ProbedSource(OrtHost& host, const SourceModel& model, const ValueFacts& other_facts)
      : host_(host), model_(model), other_facts_(other_facts) {}

  int ProducerOf(const std::string& value) const override { return model_.ProducerOf(value); }
  const Abstract& TypeOf(const std::string& value) const override { return model_.facts()[value].type; }
  const Abstract& SizedTypeOf(const std::string& value) const override {
    return other_facts_[value].type.shape.is_static() ? other_facts_[value].type : TypeOf(value);
  }
  Cone ConeOf(const Strings& values, const Stops& stops) const override { return model_.ConeOf(values, stops); }
  Attempt Compute(const Strings& values, const Cone& cone, const Feeds& frontier) override {
    return HostedModel(host_, WithExactProducts(model_.Part(values, cone, frontier))).Run(frontier);
  }

 private:
  OrtHost& host_;
  const SourceModel& model_;
  const ValueFacts& other_facts_;
};

}  // namespace opexpand::inline internal
