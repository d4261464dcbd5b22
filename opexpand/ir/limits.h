// The limits that keep a malformed model from exhausting time or memory. All are well above what real models need.
#pragma once

#include <cstdint>

namespace opexpand::limits {

inline constexpr int64_t kRank = 64;
inline constexpr int64_t kElements = int64_t{1} << 48;     // In one tensor.
inline constexpr int kSubgraphDepth = 12;                  // If, Loop and Scan within each other.
inline constexpr int kExpansionDepth = 32;                 // Rules within rules.
inline constexpr int64_t kNodesPerExpansion = 200'000;     // Emitted for one source node, failed tries included.
inline constexpr int64_t kInlinedNodes = 2'000'000;        // After inlining a model's functions.
inline constexpr int64_t kFoldedBytes = int64_t{1} << 30;  // In one folded constant.

}  // namespace opexpand::limits
