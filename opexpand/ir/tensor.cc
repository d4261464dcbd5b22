#include "opexpand/ir/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>

#include "opexpand/ir/dispatch.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

class HeapStorage : public Storage {
 public:
  explicit HeapStorage(size_t size) : data_(operator new(size, kAlignment, std::nothrow)) {
    if (data_ == nullptr) ThrowUnsupported("out of memory: can't allocate a tensor of {} bytes", size);
  }
  HeapStorage(const HeapStorage&) = delete;
  HeapStorage& operator=(const HeapStorage&) = delete;
  ~HeapStorage() override { operator delete(data_, kAlignment); }

  const std::byte* data() const { return static_cast<const std::byte*>(data_); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  void* data_;
};

// A float outside an integer type's range saturates, and NaN gives 0; a plain cast would be undefined.
template <class To, class From>
To Convert(From value, DType to) {
  if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool> && !std::is_integral_v<From>) {
    const double number = value;
    return std::isnan(number) ? 0 : static_cast<To>(std::clamp(number, LowestValue(to), LargestValue(to)));
  } else {
    return static_cast<To>(value);
  }
}

template <class From>
Tensor Filled(DType dtype, Ints sizes, const std::vector<From>& values) {
  const int64_t count = ElementCount(sizes);
  if (values.size() != 1 && std::ssize(values) != count) {
    ThrowInvalid("{} values don't fill shape [{}]", values.size(), Join(sizes, ","));
  }
  Tensor tensor = Tensor::Allocate(dtype, std::move(sizes));
  Dispatch(dtype, [&]<class T>() {
    for (int64_t i = 0; i < count; ++i) {
      tensor.mutable_data<T>()[i] = Convert<T>(values[values.size() == 1 ? 0 : i], dtype);
    }
  });
  return tensor;
}

template <class To>
To ElementAt(const Tensor& tensor, int64_t index, DType to) {
  return Dispatch(tensor.dtype(), [&]<class T>() {
    if (static_cast<size_t>(index) >= tensor.bytes().size() / sizeof(T)) {
      ThrowInvalid("a tensor of shape [{}] has no element {}", Join(tensor.sizes(), ","), index);
    }
    return Convert<To>(tensor.data<T>()[index], to);
  });
}

}  // namespace

Tensor::Tensor(DType dtype, Ints sizes, std::shared_ptr<const Storage> storage, std::span<const std::byte> bytes)
    : dtype_(dtype), sizes_(std::move(sizes)), storage_(std::move(storage)), bytes_(bytes) {
  const int64_t needed = ByteCount(dtype, sizes_);
  if (dtype != DType::kString && needed != std::ssize(bytes)) {
    ThrowInvalid("{}[{}] needs {} bytes, but has {}", dtype, Join(sizes_, ","), needed, bytes.size());
  }
}

Tensor Tensor::Allocate(DType dtype, Ints sizes) {
  const size_t size = ByteCount(dtype, sizes);
  const auto storage = std::make_shared<const HeapStorage>(size);
  return {dtype, std::move(sizes), storage, {storage->data(), size}};
}

Tensor Tensor::FromDoubles(DType dtype, Ints sizes, const std::vector<double>& values) {
  return Filled(dtype, std::move(sizes), values);
}

Tensor Tensor::FromInts(DType dtype, Ints sizes, const Ints& values) { return Filled(dtype, std::move(sizes), values); }

double Tensor::DoubleAt(int64_t index) const { return ElementAt<double>(*this, index, DType::kFloat64); }
int64_t Tensor::IntAt(int64_t index) const { return ElementAt<int64_t>(*this, index, DType::kInt64); }

std::vector<double> Tensor::ToDoubles() const {
  std::vector<double> values(element_count());
  if (!values.empty()) Dispatch(dtype_, [&]<class T>() { std::copy_n(data<T>(), values.size(), values.begin()); });
  return values;
}

Ints Tensor::ToInts() const {
  Ints values(element_count());
  for (size_t i = 0; i < values.size(); ++i) values[i] = IntAt(i);
  return values;
}

bool operator==(const Tensor& a, const Tensor& b) {
  return a.dtype_ == b.dtype_ && a.sizes_ == b.sizes_ && a.bytes_.size() == b.bytes_.size() &&
         (a.data() == b.data() || a.bytes_.empty() || std::memcmp(a.data(), b.data(), a.bytes_.size()) == 0);
}

int64_t ByteCount(DType dtype, std::span<const int64_t> sizes) {
  return (ElementCount(sizes) * BitWidth(dtype) + 7) / 8;
}

std::string ToString(const Tensor& tensor) {
  constexpr int64_t kShown = 8;
  std::string type = Format("{}[{}]", tensor.dtype(), Join(tensor.sizes(), ","));
  if (!IsCompute(tensor.dtype())) return type;
  std::vector<std::string> elements;
  for (int64_t i = 0; i < std::min(tensor.element_count(), kShown); ++i) {
    elements.push_back(IsFloat(tensor.dtype()) ? Format("{:g}", tensor.DoubleAt(i)) : Format("{}", tensor.IntAt(i)));
  }
  if (tensor.element_count() > kShown) elements.emplace_back("...");
  return Format("{} {{{}}}", type, Join(elements));
}

}  // namespace opexpand
