// Runs a model: lowers it to the ops that have kernels, fuses them, and schedules them on threads.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "opexpand/expander/context.h"
#include "opexpand/ir/model.h"
#include "opexpand/kernels/kernel.h"

namespace opexpand {

struct ExecutorOptions {
  int threads = 0;   // At most this many; 0 for as many as the machine has.
  bool fuse = true;  // If false, each primitive runs alone and rounds to its dtype.
  // If false, a batch of 1 or of several is planned only when it comes, which saves memory where only one kind does.
  bool plan_ahead = true;
};

// A step is one kernel, or one fused region.
struct StepProfile {
  std::string kernel;  // "MatMul", or for a region its primitives: "region(ReduceMax Sub Exp ReduceSum Div)".
  std::string result;  // The type of its first result: "float32[2,16]".
  Strings nodes;       // The labels of the model's nodes that it computes, wholly or in part.
  Strings ops;         // The ops of those nodes, each once.
  int64_t calls = 0;
  double seconds = 0;  // Over all calls.
};

// In the order in which steps first ran. The steps of an If or a Loop stand in for it.
using Profile = std::vector<StepProfile>;

// The inputs of a run, by name.
using Feeds = std::map<std::string, Tensor, std::less<>>;

// A tensor that may have room to grow: the first `length` positions of `whole` along `axis`.
struct Grown {
  Tensor whole;
  int64_t axis = -1;  // If negative, it is all of `whole`.
  int64_t length = 0;

  bool has_room() const { return axis >= 0; }
  Ints sizes() const;
  // A copy, if it has room.
  Tensor Dense() const;
};

using GrownFeeds = std::map<std::string, Grown, std::less<>>;

// Several threads may run one executor at once, with any input shapes that the model accepts.
class Executor {
 public:
  // The model may go away afterwards; the registries, and what the context refers to, may not. Throws an
  // unsupported-model Error if a node has neither a kernel nor a rule that leads to kernels.
  Executor(const Model& model, const Context& context, const KernelRegistry& kernels, ExecutorOptions options = {});
  Executor(Executor&& other) noexcept;
  Executor& operator=(Executor&& other) noexcept;
  ~Executor();

  // One tensor for each of the graph's outputs, in their order. An input that has a default may be left out. Inputs
  // that don't fit the model throw an invalid-input Error.
  std::vector<Tensor> Run(const Feeds& inputs) const;

  // Overwrites the contents of `outputs`, which must have the types and shapes of the results, as those of an earlier
  // Run() do, and share no memory with the inputs. Allocates no tensor once these input shapes have been run, unless
  // the model's shapes depend on its data.
  void RunInto(const Feeds& inputs, std::span<Tensor> outputs) const;

  // Like Run(), for a caller that feeds outputs back, as a decoder's cache. Where an output only appends to an input
  // that was such an output, the two may share their memory, and then it has room. Nobody may write to one that has.
  std::vector<Grown> Continue(const GrownFeeds& inputs) const;

  // Runs the steps one after another, `runs` times after a run to warm up, and times each.
  Profile RunProfiled(const Feeds& inputs, int runs = 1) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace opexpand
