#include "opexpand/loops/codegen/register_plan.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

namespace opexpand::tiles {
namespace {

constexpr int kScratchRegisters = 2;
constexpr int kFewestVectors = 3;  // With fewer, latency costs more than values that wait in memory.
constexpr int kMostVectors = 8;    // A block's place in memory has room for no more.

// Results that are never alive at once share a group of registers.
struct Groups {
  std::vector<int> of_instruction;
  int count = 0;
};

Groups AssignGroups(const VectorBody& body) {
  std::vector<size_t> last_use(body.size());
  for (size_t i = 0; i < body.size(); ++i) {
    for (const VectorValue& operand : body[i].in) {
      if (operand.kind == VectorValue::kResult) last_use[operand.index] = i;
    }
  }
  Groups groups = {.of_instruction = std::vector<int>(body.size())};
  std::vector<int> free;
  for (size_t i = 0; i < body.size(); ++i) {
    // A result takes the group that was freed last, so that a multiply-add can overwrite one of its operands.
    for (const VectorValue& operand : body[i].in) {
      if (operand.kind != VectorValue::kResult || last_use[operand.index] != i) continue;
      free.push_back(groups.of_instruction[operand.index]);
      last_use[operand.index] = 0;
    }
    if (!HasResult(body[i].op)) continue;
    if (free.empty()) free.push_back(groups.count++);
    groups.of_instruction[i] = free.back();
    free.pop_back();
  }
  return groups;
}

// A vector that is left over costs about two turns of the loop. Those that are don't stream, and a cache line that is
// streamed only in part is very slow; a line is up to four vectors, so a streaming loop that leaves any takes a power
// of two.
int VectorsAtATime(int most, int64_t row_vectors, bool streams = false) {
  const auto overhead = [=](unsigned vectors) {
    return std::pair(streams && !std::has_single_bit(vectors) && row_vectors % vectors != 0,
                     row_vectors / vectors + 2 * (row_vectors % vectors));
  };
  return std::ranges::min(std::views::iota(1, std::min(most, kMostVectors) + 1), {}, overhead);
}

RegisterPlan::Body PlaceGroups(const Groups& groups, int first_register, int vectors) {
  RegisterPlan::Body body = {.vectors = vectors};
  for (const int group : groups.of_instruction) body.firsts.push_back(first_register + group * vectors);
  return body;
}

std::optional<RegisterPlan> PlanOf(const Chain& chain, VectorCode code, int registers, int fewest_vectors,
                                   int64_t row_vectors) {
  RegisterPlan plan = {.code = std::move(code)};
  int next = kScratchRegisters;
  for (const ChainReduction& reduction : chain.reductions) {
    plan.accumulators.push_back(next);
    next += reduction.is_sum ? 1 : 2;
  }
  const Groups quick = AssignGroups(plan.code.quick);
  const Groups careful = AssignGroups(plan.code.careful);
  if (next + std::max(fewest_vectors * quick.count, careful.count) > registers) return std::nullopt;
  const bool streams = std::ranges::any_of(chain.steps, &ChainStep::streams);
  plan.quick = PlaceGroups(quick, next, VectorsAtATime((registers - next) / quick.count, row_vectors, streams));
  const int working = std::max(plan.quick.vectors * quick.count, careful.count);
  plan.careful = PlaceGroups(careful, next, VectorsAtATime(working / careful.count, row_vectors));
  plan.single = PlaceGroups(careful, next, 1);

  next += working;
  for (const VectorInstruction& instruction : plan.code.quick) {
    for (const VectorValue& operand : instruction.in) {
      if (operand.is_uniform() && next < registers && plan.residents.emplace(operand, next).second) ++next;
    }
  }
  return plan;
}

}  // namespace

std::optional<RegisterPlan> PlanRegisters(const Chain& chain, int registers, int64_t row_vectors) {
  std::optional<VectorCode> code = Translate(chain, true);
  if (!code) return std::nullopt;
  if (auto plan = PlanOf(chain, std::move(*code), registers, kFewestVectors, row_vectors)) return plan;
  code = Translate(chain, false);
  return code ? PlanOf(chain, std::move(*code), registers, 1, row_vectors) : std::nullopt;
}

}  // namespace opexpand::tiles
