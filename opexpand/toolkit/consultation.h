// What `rewrite` and `check` do with a real backend.
#pragma once

#include "opexpand/backends/search.h"
#include "opexpand/surgery/splitting.h"
#include "opexpand/toolkit/input_files.h"
#include "opexpand/toolkit/preparation.h"

namespace opexpand::inline internal {

class Consultation {
 public:
  // Starts the backend. It borrows both arguments.
  Consultation(const Toolkit& toolkit, const CheckRequest& request);

  // The request's, or else the adapter's.
  const std::string& target_name() const {
    return request_.target.empty() ? backend_.default_target() : request_.target;
  }
  // Adds what it reads, and throws if it would write over any of the files.
  void Protect(InputFiles& files, const Target& target) const;

  // In the place of the request's samples.
  void AskOn(std::vector<Sample> samples);

  Fitted Fit(const Subject& original, const PreparedModel& prepared, const Target& target,
             const RewriteOptions& options);
  // Each of the target's parts is asked about on the values that the earlier parts give it too.
  Split FitParts(const Model& model, const Target& target, const RewriteOptions& options, const Labels& for_cpu,
                 std::vector<BackendReport>& answers);
  // What --learn writes.
  std::string TargetFile(const Lessons& lessons, const Target& start) const;

 private:
  Fitted FitPart(const Model& whole, const Chain& chain, size_t index, const Target& target,
                 const RewriteOptions& options);
  Fitted Search(const Subject& original, const Model& prepared, const VerifyOptions& comparison,
                const Runtimes& runtimes, const Target& target, RewriteOptions options);

  const Toolkit& toolkit_;
  const CheckRequest& request_;
  const BackendRequest& wishes_;
  ComparisonRequest samples_ = request_.backend_samples;
  Backend backend_;
};

}  // namespace opexpand::inline internal
