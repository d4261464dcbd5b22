#include "opexpand/kernels/products/inner_loops.h"

#ifdef OPEXPAND_GENERATES_X86
#include <array>
#include <atomic>
#include <memory>

#include "opexpand/kernels/products/x86/product_loops.h"
#include "opexpand/loops/codegen/code_pages.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/memo.h"

namespace opexpand::products {
namespace {

// The loops for all counts of rows and vectors. They are made together, since to install code stops every thread of the
// process, which a later run with new sizes should not have to wait for.
template <class Loop>
class LoopFamily {
 public:
  // assemble(rows, vectors) is empty for a loop that is not needed.
  template <class Assemble>
  Loop Get(int rows, int vectors, const Assemble& assemble) {
    const Loops* known = loops_;
    if (known == nullptr) {
      // Without a lock, which a fork could leave held.
      std::unique_ptr<const Loops> made = Make(assemble);
      if (loops_.compare_exchange_strong(known, made.get())) known = made.release();
    }
    return known->entries[(rows - 1) * kMostVectors + vectors - 1];
  }

 private:
  static constexpr int kCount = kMostRows * kMostVectors;

  struct Loops {
    std::shared_ptr<const void> pages;
    std::array<Loop, kCount> entries = {};
  };

  template <class Assemble>
  static std::unique_ptr<const Loops> Make(const Assemble& assemble) {
    std::string code;
    std::array<size_t, kCount + 1> starts = {};
    for (int i = 0; i < kCount; ++i) {
      code += assemble(i / kMostVectors + 1, i % kMostVectors + 1);
      code.resize(starts[i + 1] = RoundUp(std::ssize(code), kCacheLine));
    }
    auto loops = std::make_unique<Loops>(InstallCode(code));
    for (int i = 0; i < kCount && loops->pages; ++i) {
      void* const entry = Advance(const_cast<void*>(loops->pages.get()), starts[i]);
      if (starts[i] < starts[i + 1]) loops->entries[i] = reinterpret_cast<Loop>(entry);
    }
    return loops;
  }

  std::atomic<const Loops*> loops_;
};

}  // namespace

MatrixLoop GeneratedMatrixLoop(int lanes, Arithmetic arithmetic, int rows, int vectors) {
  static std::array<std::array<LoopFamily<MatrixLoop>, 8>, 2> families;
  if (lanes < 8) return nullptr;
  return families[lanes / 16][static_cast<int>(arithmetic)].Get(rows, vectors, [&](int each_rows, int each_vectors) {
    return AssembleMatrixLoop(UnitOf(lanes), arithmetic, each_rows, each_vectors);
  });
}

RoundedLoop GeneratedRoundedLoop(int lanes, RoundedTile tile) {
  static std::array<std::array<std::array<std::array<LoopFamily<RoundedLoop>, 3>, 2>, 3>, 2> families;
  if (lanes < 8) return nullptr;
  const int header = tile.header == DType::kFloat32 ? 0 : tile.header == DType::kFloat16 ? 1 : 2;
  return families[lanes / 16][tile.chunk / 16][tile.has_zeros ? 1 : 0][header].Get(
      tile.rows, tile.vectors, [&](int rows, int vectors) {
        return AssembleRoundedLoop(UnitOf(lanes), {rows, vectors, tile.chunk, tile.has_zeros, tile.header});
      });
}

std::shared_ptr<const void> GeneratedDepthwiseLoop(int lanes, DepthwiseForm form) {
  static auto& loops = *new Memo<std::shared_ptr<const void>>;
  std::string key;
  AppendToKey(key, lanes, form.rows, form.columns, form.stride, form.dilation, form.members, form.is_signed);
  return loops.Get(key, [&] { return InstallCode(AssembleDepthwiseLoop(UnitOf(lanes), form)); });
}

}  // namespace opexpand::products
#else
namespace opexpand::products {

MatrixLoop GeneratedMatrixLoop(int /*lanes*/, Arithmetic /*arithmetic*/, int /*rows*/, int /*vectors*/) {
  return nullptr;
}
RoundedLoop GeneratedRoundedLoop(int /*lanes*/, RoundedTile /*tile*/) { return nullptr; }
std::shared_ptr<const void> GeneratedDepthwiseLoop(int /*lanes*/, DepthwiseForm /*form*/) { return nullptr; }

}  // namespace opexpand::products
#endif
