#include "opexpand/executor/layout.h"

#include <algorithm>

namespace opexpand::inline internal {

Layout Layout::Dense(const Size& count) {
  Layout layout;
  layout.Append({count, 1});
  return layout;
}

bool Layout::Repeats() const {
  return std::ranges::any_of(axes_, [](const Axis& axis) { return axis.stride == 0; });
}

bool Layout::IsPermutation() const {
  Axes sorted = axes_;
  std::ranges::sort(sorted, std::ranges::greater(), &Axis::stride);
  Layout unpermuted;
  for (const Axis& axis : sorted) unpermuted.Append(axis);
  return offset_ == SizeSum() && unpermuted.contiguous();
}

void Layout::Append(const Axis& inner) {
  if (inner.size == 1) return;
  if (!axes_.empty() && axes_.back().stride == inner.size * inner.stride) {
    axes_.back() = {axes_.back().size * inner.size, inner.stride};
  } else {
    axes_.push_back(inner);
  }
}

std::optional<std::vector<Layout::Axes>> Layout::Split(const Sizes& sizes) const {
  std::vector<Axes> parts(sizes.size());
  Axes rest = axes_;
  for (size_t i = sizes.size(); i-- > 0;) {
    for (Size missing = sizes[i]; missing != 1;) {
      if (rest.empty()) return std::nullopt;
      Axis& last = rest.back();
      const Size taken = std::min(missing, last.size);
      if (!taken.Divides(missing) || !taken.Divides(last.size)) return std::nullopt;
      parts[i].insert(parts[i].begin(), {taken, last.stride});
      missing = missing / taken;
      last = {last.size / taken, last.stride * taken};
      if (last.size == 1) rest.pop_back();
    }
  }
  return parts;
}

std::optional<Layout> Layout::Transposed(const Sizes& sizes, const Ints& permutation) const {
  const auto parts = Split(sizes);
  if (!parts) return std::nullopt;
  Layout result;
  result.offset_ = offset_;
  for (const int64_t source : permutation) {
    for (const Axis& axis : (*parts)[source]) result.Append(axis);
  }
  return result;
}

std::optional<Layout> Layout::Sliced(const Sizes& sizes, const std::vector<Range>& ranges) const {
  const auto parts = Split(sizes);
  if (!parts) return std::nullopt;
  Layout result;
  result.offset_ = offset_;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Axes& part = (*parts)[i];
    if (ranges[i].start == 0 && ranges[i].step == 1 && ranges[i].count == sizes[i]) {
      for (const Axis& axis : part) result.Append(axis);
    } else if (part.size() == 1) {
      result.offset_ += ranges[i].start * part[0].stride;
      result.Append({ranges[i].count, ranges[i].step * part[0].stride});
    } else {
      return std::nullopt;
    }
  }
  return result;
}

std::optional<Layout> Layout::Broadcast(const Sizes& sizes, const Sizes& new_sizes) const {
  if (ProductOf(sizes) == ProductOf(new_sizes)) return *this;
  const auto parts = Split(sizes);
  if (!parts) return std::nullopt;
  Layout result;
  result.offset_ = offset_;
  const size_t added = new_sizes.size() - sizes.size();
  for (size_t i = 0; i < new_sizes.size(); ++i) {
    if (i < added || sizes[i - added] == 1) {
      result.Append({new_sizes[i], 0});
    } else if (sizes[i - added] == new_sizes[i]) {
      for (const Axis& axis : (*parts)[i - added]) result.Append(axis);
    } else {
      return std::nullopt;
    }
  }
  return result;
}

Layout Layout::Repeated(const Size& times) const {
  Layout result = *this;
  result.Append({times, 0});
  return result;
}

std::optional<Sizes> Layout::Strides(const Sizes& sizes) const {
  const auto parts = Split(sizes);
  if (!parts) return std::nullopt;
  Sizes strides;
  for (const Axes& part : *parts) {
    if (part.size() > 1) return std::nullopt;
    strides.push_back(part.empty() ? 0 : part[0].stride);
  }
  return strides;
}

void IndexSpace::Add(const Layout& layout) {
  Size inner = count();
  for (const Layout::Axis& axis : layout.axes()) Cut(inner = inner / axis.size);
}

bool IndexSpace::AddOuterCuts(const IndexSpace& other, const Size& inner, const Size& repeats) {
  for (const Size& cut : other.cuts_) {
    if (cut == 1) continue;
    if (!inner.Divides(cut)) return false;
    Cut(cut / inner * repeats);
  }
  return exists();
}

bool IndexSpace::exists() const {
  return std::ranges::adjacent_find(
             cuts_, [](const Size& inner, const Size& outer) { return !inner.Divides(outer); }) == cuts_.end();
}

bool IndexSpace::Refines(const IndexSpace& other) const { return std::ranges::includes(cuts_, other.cuts_); }

Sizes IndexSpace::sizes() const {
  Sizes result;
  for (auto cut = cuts_.rbegin(); *cut != 1; ++cut) result.push_back(*cut / *std::next(cut));
  return result;
}

int IndexSpace::RankOf(const Size& count) const {
  return static_cast<int>(std::distance(cuts_.begin(), cuts_.find(count)));
}

}  // namespace opexpand::inline internal
