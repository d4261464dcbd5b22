// Lays constant weights out in panels, once, in as few bits as they need.
#pragma once

#include <optional>

#include "opexpand/ir/tensor.h"
#include "opexpand/kernels/products/panels.h"

namespace opexpand::products {

// Elements of a tensor as a matrix whose rows go along the depth. Strides count elements.
struct StridedMatrix {
  Tensor tensor;
  int64_t offset = 0;
  int64_t row = 0;
  int64_t column = 0;

  explicit operator bool() const { return static_cast<bool>(tensor); }
  template <class T>
  const T* At(int64_t r, int64_t c) const {
    return tensor.data<T>() + offset + r * row + c * column;
  }
};

// Weights of (code - zero) * scale + offset. The last three are float32, may be absent, and have a row for each block.
struct CodedMatrix {
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t block = 0;
  StridedMatrix codes;  // int8 or uint8.
  Tensor table;         // If set, 16 floats that stand in for the codes.
  StridedMatrix zeros;
  StridedMatrix scales;
  StridedMatrix offsets;

  bool CanPackAsCodes() const { return block == depth || block % 8 == 0; }
  // Whether, but for the scale of each column, the weights are small whole numbers whose products sum within int32.
  bool CanPackAsBytes() const;
  // The bits that make a code signed, as bytes are stored.
  int sign_shift() const { return 0x80 - FlipOf(codes.tensor.dtype()); }
  // Of the signed codes.
  bool HasZeroPoints() const;
  // See Panels.
  bool HasSmallBytes() const;
};

struct PackedMatrix {
  Arithmetic arithmetic = Arithmetic::kFloats;
  Panels panels;
  Tensor storage;
  Tensor table;
  int64_t largest_filter = 0;  // Of bytes with several taps: the most that a column's magnitudes add up to.
};

// The words in a row of packed floats: those of a whole panel, unless large matrices would fill little of one.
int64_t PanelWidth(int64_t matrices, int64_t rows, int64_t columns);
// `matrices` times the panels for so many columns, each of so many rows, and room after them; not yet filled.
PackedMatrix AllocatePanels(int64_t matrices, int64_t rows, int64_t columns,
                            int64_t width = CurrentVectorUnit().panel_columns, int64_t room = 0);

// Of float32. A large one is held in 16 bits if that is exact, and so are the headers of codes.
PackedMatrix PackFloats(const StridedMatrix& matrix, int64_t depth, int64_t columns);
PackedMatrix PackCodes(const CodedMatrix& matrix);
// Leaves the scales out. The source's depth is channels by `taps`, as a Conv's is; the result's is taps by channels,
// which are filled up to a multiple of four. `arithmetic` is kPairs or kQuads; zero points make it the former.
PackedMatrix PackBytes(const CodedMatrix& matrix, int64_t taps, Arithmetic arithmetic);

}  // namespace opexpand::products
