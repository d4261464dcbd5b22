// How a step's kernel follows from the sizes of a run. Steps with the same recipe share that kernel.
#pragma once

#include <functional>
#include <string>

#include <boost/container/flat_set.hpp>

#include "opexpand/executor/sizing.h"
#include "opexpand/kernels/products/product.h"

namespace opexpand::inline internal {

// A RegionView's strides and offset.
struct SymbolicView {
  Sizes strides;
  SizeSum offset;

  void Fill(RegionView& view, const Unknowns& values) const;
  bool operator==(const SymbolicView&) const = default;
};

// A region whose sizes and views are still to be filled in.
struct SymbolicRegion {
  Region region;
  Sizes sizes;
  std::vector<SymbolicView> inputs;  // For its kInput steps, in their order.
  std::vector<SymbolicView> outputs;

  Region At(const Unknowns& values) const;
};

// The same for a product. A Conv has only the part that ProductWork holds.
struct SymbolicProduct {
  MatMulWork work;
  std::optional<SymbolicRegion> epilogue;
  Sizes sizes;
  Size depth;
  SymbolicView a;
  SymbolicView b;

  MatMulWork At(const Unknowns& values) const;
};

struct SymbolicConv {
  ConvWork work;  // Without the sizes of its input and its result.
  const Operation* op;
  SymbolicProduct product;
  Sizes x;
  Sizes y;

  ConvWork At(const Unknowns& values) const;
};

class Recipe {
 public:
  // A kernel that can't run says that the plan does not hold for these sizes.
  std::function<SizedKernel(const Sizing& sizing)> make;

  Recipe() = default;
  explicit Recipe(std::string kind) : key_(std::move(kind)) {}

  // Name all that `make` depends on.
  Recipe& On(const Size& size);
  Recipe& On(const Sizes& sizes);
  Recipe& On(const SymbolicView& view);
  Recipe& On(const SymbolicRegion& region);
  Recipe& On(const SymbolicProduct& product);
  Recipe& On(const SymbolicConv& conv);
  Recipe& On(const SlotCall& call, const SizeProgram& program);
  Recipe& OnAddress(const void* address);

  const std::string& key() const { return key_; }
  // If not, any thread may make its kernel, and that holds for all sizes.
  bool reads_slots() const { return reads_slots_; }
  bool MakesTheSame(const Unknowns& a, const Unknowns& b) const;

 private:
  std::string key_;
  boost::container::flat_set<int> unknowns_;
  bool reads_slots_ = false;
  bool reads_numbers_ = false;
};

// Copies elements of this width from its first input to its first output.
Recipe CopyRecipe(int64_t width, const Sizes& sizes, const Sizes& from, const SymbolicView& to);

}  // namespace opexpand::inline internal
