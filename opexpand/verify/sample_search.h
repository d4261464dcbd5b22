// Makes up the samples of a verification, and seeks on until the original takes them.
#pragma once

#include "opexpand/verify/model_pair.h"
#include "opexpand/verify/seeding.h"

namespace opexpand::inline internal {

struct SoughtSample {
  Sample sample;
  Attempt reference;
  bool extreme = false;  // Its values are such that the original may break down.
};

class SampleSearch {
 public:
  // `source` is the original with the rewritten model's input types. It borrows all its arguments.
  SampleSearch(const Model& source, ModelPair& models, const VerifyOptions& options, const ExpanderInfer& infer);

  // Nullopt when there are no more. The original may have refused it, after all that was tried.
  std::optional<SoughtSample> Next();

 private:
  struct Wish {
    SampleStyle style;
    Feeds settings;
    bool is_for_its_sizes = false;
  };

  int64_t LongLength() const;
  void WishForSettings();
  std::optional<SoughtSample> Seek(const Wish& wish);

  const Model& source_;
  ModelPair& models_;
  const VerifyOptions& options_;
  const ExpanderInfer& infer_;
  std::vector<Wish> wishes_;
  size_t next_ = 0;
  std::optional<DimSizes> taken_sizes_;  // The first that the original took.
  std::optional<Probe> taken_values_;
  std::set<std::map<std::string, Ints>> taken_shapes_;
};

}  // namespace opexpand::inline internal
