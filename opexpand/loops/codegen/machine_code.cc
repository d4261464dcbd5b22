#include "opexpand/loops/codegen/machine_code.h"

#ifdef OPEXPAND_GENERATES_X86
#include <algorithm>
#include <string>

#include "opexpand/loops/codegen/code_pages.h"
#include "opexpand/loops/codegen/x86/loops.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/memo.h"

namespace opexpand::tiles {
namespace {

template <class Visit>
void ForEachOperand(Chain& chain, const Visit& visit) {
  if (chain.source) visit(*chain.source);
  for (ChainStep& step : chain.steps) {
    visit(step.a);
    visit(step.b);
  }
  for (ChainReduction& reduction : chain.reductions) {
    visit(reduction.partial);
    visit(reduction.result);
  }
  for (Prefetch& prefetch : chain.prefetches) visit(prefetch.operand);
  visit(chain.spare);
}

}  // namespace

MachineCode::MachineCode(Chain chain, int64_t columns) {
  static auto& codes = *new Memo<std::shared_ptr<const void>>;
  const int lanes = ChainLanes();
  if (lanes < 8) return;
  // In so long a row, the vectors that a loop leaves over don't matter. Any loop divides this length.
  constexpr int64_t kLongRow = 256;
  if (columns >= kLongRow * lanes && std::ranges::none_of(chain.steps, &ChainStep::streams))
    columns = int64_t{840} * lanes;
  std::string key;
  AppendToKey(key, lanes, columns / lanes, chain.source.has_value(), chain.steps.size(), chain.reductions.size());
  for (const ChainStep& step : chain.steps)
    AppendToKey(key, step.op.kind, step.op.primitive, step.op.mirrored, step.streams);
  for (const ChainReduction& reduction : chain.reductions) AppendToKey(key, reduction.is_sum);
  for (Prefetch& prefetch : chain.prefetches) {
    // Short rows would give another distance, and so other code, for each length.
    if (prefetch.ahead % 256 != 0 || columns < 256) prefetch.ahead = RoundUp(prefetch.ahead, 8192);
    AppendToKey(key, prefetch.ahead);
  }
  std::vector<Operand> moving;
  ForEachOperand(chain, [&](Operand& operand) {
    if (operand.row_bytes != 0) {
      const auto index = std::ranges::find(moving, operand) - moving.begin();
      if (index == std::ssize(moving)) row_bytes_.push_back(moving.emplace_back(operand).row_bytes);
      operand.row_bytes = index + 1;
    }
    AppendToKey(key, operand.place, operand.column_mask, operand.is_block, operand.row_bytes);
  });
  pages_ = codes.Get(key, [&] { return InstallCode(AssembleX86Loops(chain, lanes, columns)); });
  entry_ = reinterpret_cast<decltype(entry_)>(const_cast<void*>(pages_.get()));
}

}  // namespace opexpand::tiles
#else
opexpand::tiles::MachineCode::MachineCode(Chain /*chain*/, int64_t /*columns*/) {}
#endif
