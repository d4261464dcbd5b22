#include "opexpand/loops/tiles/shuffles.h"

#include <algorithm>
#include <limits>
#include <span>

#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/loops/tiles/shuffles.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opexpand::tiles::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

bool ShufflesNatively() { return HWY_TARGET != HWY_SSE2 && (HWY_TARGET & (HWY_EMU128 | HWY_SCALAR)) == 0; }

void GatherPieces(const Shuffles& shuffles, const std::byte* tensor, std::byte* dense) {
  constexpr hn::CappedTag<uint8_t, sizeof(Shuffles::Picks)> kBytes;
  const Shuffles::Picks* const picks = shuffles.picks.data();
  _Pragma("GCC unroll 4") for (const Shuffles::Piece piece : shuffles.pieces) {
    const auto bytes = hn::LoadU(kBytes, reinterpret_cast<const uint8_t*>(tensor + piece.source));
    hn::StoreU(hn::TableLookupBytes(bytes, hn::LoadU(kBytes, picks[piece.picks].data())), kBytes,
               reinterpret_cast<uint8_t*>(dense));
    dense += sizeof(Shuffles::Picks);
  }
}

}  // namespace
}  // namespace opexpand::tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::tiles {

HWY_EXPORT(ShufflesNatively);
HWY_EXPORT(GatherPieces);

std::optional<Shuffles> PlanShuffles(const Runs& runs) {
  constexpr int64_t kPiece = sizeof(Shuffles::Picks);
  constexpr int64_t kLongestRun = 10;  // In bytes. Longer ones fill most of a store by themselves.
  const auto width = static_cast<int64_t>(runs.width);
  const int64_t bytes = runs.count * runs.pitch;
  if (runs.pitch > kLongestRun || runs.pitch != runs.length * width || bytes % kPiece != 0 || runs.step < 0) {
    return std::nullopt;
  }
  const auto [first, last] = std::ranges::minmax(std::span(runs.offsets, runs.count));
  const int64_t last_source = last + (runs.length - 1) * runs.step + width - kPiece;
  if (first < 0 || last_source < first || last_source > std::numeric_limits<int32_t>::max() ||
      !HWY_DYNAMIC_DISPATCH(ShufflesNatively)()) {
    return std::nullopt;
  }

  Shuffles shuffles;
  for (int64_t start = 0; start < bytes; start += kPiece) {
    std::array<int64_t, kPiece> sources{};
    for (int64_t i = 0; i < kPiece; ++i) {
      const int64_t in_run = (start + i) % runs.pitch;
      sources[i] = runs.offsets[(start + i) / runs.pitch] + in_run / width * runs.step + in_run % width;
    }
    const int64_t source = std::min(std::ranges::min(sources), last_source);
    if (std::ranges::max(sources) >= source + kPiece) return std::nullopt;
    Shuffles::Picks picks{};
    std::ranges::transform(sources, picks.begin(), [source](int64_t at) { return static_cast<uint8_t>(at - source); });
    const auto index = std::ranges::find(shuffles.picks, picks) - shuffles.picks.begin();
    if (index == std::ssize(shuffles.picks)) shuffles.picks.push_back(picks);
    shuffles.pieces.push_back({static_cast<int32_t>(source), static_cast<int32_t>(index)});
  }
  return shuffles;
}

void Gather(const Shuffles& shuffles, const std::byte* tensor, std::byte* dense) {
  HWY_DYNAMIC_DISPATCH(GatherPieces)(shuffles, tensor, dense);
}

}  // namespace opexpand::tiles
#endif
