// How a step's kernel follows from the sizes of a run. Steps with the same recipe share that kernel.
#pragma once

#include <functional>
#include <string>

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

// A region in whose sizes and views some numbers are still to be filled in.
class SymbolicRegion {
 public:
  // The views are those of its inputs, and then of its outputs.
  SymbolicRegion(Region region, const Sizes& sizes, const std::vector<SymbolicView>& views);

  Region At(const Unknowns& values) const;

 private:
  friend class Recipe;

  // What is added to one number. A negative view stands for the region's sizes, and a negative axis for an offset.
  struct Term {
    int view;
    int axis;
    Size size;
  };

  static void Add(const Term& term, const Unknowns& values, Region& region);

  Region fixed_part_;
  std::vector<Term> open_terms_;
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

// A set of unknowns, which may seem to hold others too: they share 63 bits. The last stands for numbers' contents.
class Dependence {
 public:
  // All in which they may differ.
  static Dependence Between(const Unknowns& a, const Unknowns& b);

  void AddUnknown(size_t unknown) { bits_ |= uint64_t{1} << unknown % kNumbers; }
  void AddNumbers() { bits_ |= uint64_t{1} << kNumbers; }
  bool Meets(Dependence other) const { return (bits_ & other.bits_) != 0; }

 private:
  static constexpr size_t kNumbers = 63;
  uint64_t bits_ = 0;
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
  Dependence dependence() const { return dependence_; }

 private:
  std::string key_;
  Dependence dependence_;
  bool reads_slots_ = false;
};

// Copies elements of this width from its first input to its first output.
Recipe CopyRecipe(int64_t width, const Sizes& sizes, const Sizes& from, const SymbolicView& to);

}  // namespace opexpand::inline internal
