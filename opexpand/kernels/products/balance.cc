#include "opexpand/kernels/products/balance.h"

#include <array>
#include <atomic>
#include <cmath>
#include <vector>

#include <boost/container_hash/hash.hpp>

#include "opexpand/loops/parallel.h"
#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/products/balance.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "opexpand/kernels/products/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::products::HWY_NAMESPACE {
namespace {

using Row = std::array<Floats, kPanelVectors>;

constexpr float kFaint = 0x1p-8F;
// The mean square of a pair's product, which is 1 for weights that are independent.
constexpr float kLoudestPairs = 128;
// So that a row of zeros has an inverse.
constexpr float kLeastRowScale = 0x1p-60F;

DType StoredType(const Panels& panels) {
  return panels.coding == Panels::Coding::kFloat16    ? DType::kFloat16
         : panels.coding == Panels::Coding::kBFloat16 ? DType::kBFloat16
                                                      : DType::kFloat32;
}

HWY_INLINE Floats Splat(float value) { return hn::Set(kTag<float>, value); }
HWY_INLINE Floats Load(const float* from) { return hn::LoadU(kTag<float>, from); }

template <DType kStored>
void BalanceStored(const std::byte* panel, const Balance& balance, int64_t column, DepthPart part, float* to) {
  constexpr int64_t kStoredBytes = kStored == DType::kFloat32 ? kVectorBytes : kVectorBytes / 2;
  const float* const row_inverses = balance.row_inverses + part.first;
  panel += part.first * kPanelVectors * kStoredBytes;
  Row inverses;
  Row pairs;
  OPEXPAND_UNROLLED
  for (int v = 0; v < kPanelVectors; ++v) {
    inverses[v] = Load(balance.column_inverses + column + v * kLanes);
    pairs[v] = hn::Zero(kTag<float>);
  }
  float* next = to + 2 * kPanelColumns;
  for (int64_t step = 0; step < part.steps; ++step) {
    std::array<Row, 3> rows;
    OPEXPAND_UNROLLED
    for (int third = 0; third < 3; ++third, next += kPanelColumns) {
      // Past the end, any weights will do, since the left factor has zeros there.
      const int64_t word = std::min(step + third * part.steps, part.words - 1);
      const Floats inverse = Splat(row_inverses[word]);
      OPEXPAND_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v) {
        const Floats weights = LoadFloats(kStored, panel + (word * kPanelVectors + v) * kStoredBytes);
        rows[third][v] = hn::Mul(hn::Mul(weights, inverses[v]), inverse);
        hn::StoreU(rows[third][v], kTag<float>, next + v * kLanes);
      }
    }
    OPEXPAND_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v) pairs[v] = hn::NegMulAdd(rows[0][v], rows[1][v], pairs[v]);
  }
  OPEXPAND_UNROLLED
  for (int v = 0; v < kPanelVectors; ++v) {
    hn::StoreU(pairs[v], kTag<float>, to + v * kLanes);
    hn::StoreU(Load(balance.of_columns + column + v * kLanes), kTag<float>, to + kPanelColumns + v * kLanes);
  }
}

void BalancePartHere(const Panels& panels, const std::byte* panel, const Balance& balance, int64_t column,
                     DepthPart part, float* to) {
  const DType stored = StoredType(panels);
  (stored == DType::kFloat32   ? BalanceStored<DType::kFloat32>
   : stored == DType::kFloat16 ? BalanceStored<DType::kFloat16>
                               : BalanceStored<DType::kBFloat16>)(panel, balance, column, part, to);
}

// A row's scale is the sum of its magnitudes, each relative to its column's. A column's is then its root mean square.
class Balancer {
 public:
  Balancer(const Panels& panels, float* floats, int64_t depth, int64_t columns)
      : panels_(panels), floats_(floats), balance_(floats, depth, columns), depth_(depth), columns_(columns) {}

  bool Run() {
    const int64_t panels = DivideUp(columns_, kPanelColumns);
    const auto for_each_panel = [&](const auto& visit) {
      ParallelFor(panels, 2 * panels_.panel_bytes, [&](int64_t begin, int64_t end) {
        for (int64_t panel = begin; panel < end; ++panel) visit(panel);
      });
    };
    // By panel, so that the order of the sums does not depend on the threads.
    std::vector<float> sums(panels * depth_);
    std::atomic<bool> has_fractions = false;
    for_each_panel([&](int64_t panel) {
      SumColumns(panel);
      if (SumRows(panel, &sums[panel * depth_])) has_fractions = true;
    });
    // A model may count on whole weights for exact sums.
    if (!has_fractions) return false;
    for (int64_t row = 0; row < depth_; ++row) {
      float sum = kLeastRowScale;
      for (int64_t panel = 0; panel < panels; ++panel) sum += sums[panel * depth_ + row];
      size_t hash = 0;
      boost::hash_combine(hash, row);
      *Writable(balance_.of_rows + row) = hash % 2 == 0 ? sum : -sum;
      *Writable(balance_.row_inverses + row) = 1 / balance_.of_rows[row];
    }
    std::atomic<bool> are_even = true;
    for_each_panel([&](int64_t panel) {
      if (!are_even) return;
      RescaleColumns(panel);
      for (int64_t part = 0; part < DepthPart::CountIn(depth_); ++part) {
        if (!IsEven(panel, DepthPart(depth_, part))) are_even = false;
      }
    });
    return are_even;
  }

 private:
  float* Writable(const float* scale) const { return floats_ + (scale - floats_); }
  const std::byte* PanelAt(int64_t panel) const { return panels_.data + panel * panels_.panel_bytes; }

  HWY_INLINE void SetColumnScales(int64_t column, Floats scales) const {
    const Floats inverses = hn::IfThenZeroElse(hn::Eq(scales, Splat(0)), hn::Div(Splat(1), scales));
    hn::StoreU(scales, kTag<float>, Writable(balance_.of_columns + column));
    hn::StoreU(inverses, kTag<float>, Writable(balance_.column_inverses + column));
  }

  HWY_INLINE Floats Magnitudes(int64_t panel, int64_t row, int vector) const {
    const std::byte* const weights = PanelAt(panel) + row * panels_.row_bytes;
    return hn::Abs(LoadFloats(StoredType(panels_), weights + vector * (panels_.row_bytes / kPanelVectors)));
  }

  void SumColumns(int64_t panel) const {
    Row sums;
    sums.fill(Splat(0));
    for (int64_t row = 0; row < depth_; ++row) {
      OPEXPAND_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v) sums[v] = hn::Add(sums[v], Magnitudes(panel, row, v));
    }
    for (int v = 0; v < kPanelVectors; ++v) SetColumnScales(panel * kPanelColumns + v * kLanes, sums[v]);
  }

  // Relative to both scales so far, no square overflows, and the largest don't vanish.
  void RescaleColumns(int64_t panel) const {
    const int64_t column = panel * kPanelColumns;
    Row squares;
    squares.fill(Splat(0));
    for (int64_t row = 0; row < depth_; ++row) {
      OPEXPAND_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v) {
        const Floats share = hn::Mul(Magnitudes(panel, row, v), Load(balance_.column_inverses + column + v * kLanes));
        const Floats weights = hn::Mul(share, Splat(balance_.row_inverses[row]));
        squares[v] = hn::MulAdd(weights, weights, squares[v]);
      }
    }
    for (int v = 0; v < kPanelVectors; ++v) {
      const Floats root = hn::Sqrt(hn::Div(squares[v], Splat(static_cast<float>(depth_))));
      SetColumnScales(column + v * kLanes, hn::Mul(root, Load(balance_.of_columns + column + v * kLanes)));
    }
  }

  // Returns whether a weight is no whole number.
  bool SumRows(int64_t panel, float* sums) const {
    const float* const inverses = balance_.column_inverses + panel * kPanelColumns;
    bool has_fractions = false;
    for (int64_t row = 0; row < depth_; ++row) {
      Floats sum = hn::Zero(kTag<float>);
      OPEXPAND_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v) {
        const Floats weights = Magnitudes(panel, row, v);
        sum = hn::MulAdd(weights, Load(inverses + v * kLanes), sum);
        has_fractions = has_fractions || !hn::AllTrue(kTag<float>, hn::Eq(weights, hn::Floor(weights)));
      }
      sums[row] = hn::ReduceSum(kTag<float>, sum);
    }
    return has_fractions;
  }

  // Anything that is not finite fails a comparison here.
  bool IsEven(int64_t panel, DepthPart part) const {
    alignas(kCacheLine) std::array<float, (2 + DepthPart::kMostWords) * kPanelColumns> balanced;
    BalancePartHere(panels_, PanelAt(panel), balance_, panel * kPanelColumns, part, balanced.data());
    for (int64_t i = 0; i < kPanelColumns; i += kLanes) {
      Floats faint = hn::Zero(kTag<float>);
      Floats pairs = hn::Zero(kTag<float>);
      for (int64_t step = 0; step < part.steps; ++step) {
        std::array<Floats, 3> weights;
        OPEXPAND_UNROLLED
        for (int third = 0; third < 3; ++third) {
          weights[third] = Load(&balanced[(2 + 3 * step + third) * kPanelColumns + i]);
        }
        const auto count = [](Floats x)
                               HWY_ATTR { return hn::IfThenElseZero(hn::Lt(hn::Abs(x), Splat(kFaint)), Splat(1)); };
        faint = hn::Add(faint, hn::Add(hn::Add(count(weights[0]), count(weights[1])), count(weights[2])));
        const Floats pair = hn::Mul(weights[0], weights[1]);
        pairs = hn::Add(pairs, hn::MulAdd(pair, pair, hn::Sub(weights[2], weights[2])));
      }
      const auto is_empty = hn::Eq(Load(&balanced[kPanelColumns + i]), hn::Zero(kTag<float>));
      const auto is_dense = hn::Le(faint, Splat(static_cast<float>(part.words) / kWordsPerFaintWeight));
      const auto is_quiet = hn::Le(pairs, Splat(kLoudestPairs * static_cast<float>(part.steps)));
      if (!hn::AllTrue(kTag<float>, hn::And(is_quiet, hn::Or(is_empty, is_dense)))) return false;
    }
    return true;
  }

  const Panels& panels_;
  float* floats_;
  Balance balance_;
  int64_t depth_;
  int64_t columns_;
};

bool FindBalanceHere(const Panels& panels, float* floats, int64_t depth, int64_t columns) {
  return Balancer(panels, floats, depth, columns).Run();
}

}  // namespace
}  // namespace opexpand::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::products {
namespace {

int64_t InWholePanels(int64_t columns) { return RoundUp(columns, CurrentVectorUnit().panel_columns); }

}  // namespace

HWY_EXPORT(BalancePartHere);
HWY_EXPORT(FindBalanceHere);

Balance::Balance(const void* floats, int64_t depth, int64_t columns) {
  of_columns = static_cast<const float*>(floats);
  column_inverses = of_columns + InWholePanels(columns);
  of_rows = column_inverses + InWholePanels(columns);
  row_inverses = of_rows + depth;
}

int64_t BalanceBytes(int64_t matrices, int64_t depth, int64_t columns) {
  // With fewer, preparing the factors costs what the pairs save.
  constexpr int64_t kLeastSide = 128;
  if (!CurrentVectorUnit().adds_beside_products || matrices > 1 || std::min(depth, columns) < kLeastSide) {
    return 0;
  }
  return 2 * (depth + InWholePanels(columns)) * kWordBytes;
}

void TryToBalance(PackedMatrix& packed, int64_t depth, int64_t columns) {
  Panels& panels = packed.panels;
  const int64_t at = DivideUp(columns, CurrentVectorUnit().panel_columns) * panels.panel_bytes;
  auto* const floats = reinterpret_cast<float*>(packed.storage.mutable_data<std::byte>() + at);
  if (HWY_DYNAMIC_DISPATCH(FindBalanceHere)(panels, floats, depth, columns)) panels.balance_at = at;
}

void BalancePart(const Panels& panels, const std::byte* panel, const Balance& balance, int64_t column, DepthPart part,
                 float* to) {
  HWY_DYNAMIC_DISPATCH(BalancePartHere)(panels, panel, balance, column, part, to);
}

}  // namespace opexpand::products
#endif
