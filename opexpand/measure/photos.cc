#include "opexpand/measure/photos.h"

#include <algorithm>
#include <filesystem>

#include "opexpand/formats/pixel_order.h"
#include "opexpand/images/image.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/measure/compare.h"

namespace opexpand::inline internal {
namespace {

namespace fs = std::filesystem;

// A folder in ONNX's test layout may have a picture beside its tensors.
Strings PhotosAt(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return IsImageName(path.string()) ? Strings{path} : Strings();
  if (fs::exists(path / "input_0.pb", error) || fs::exists(path / "test_data_set_0", error)) return {};
  Strings photos;
  for (const auto& entry : fs::directory_iterator(path, error)) {
    const std::string name = entry.path().filename();
    if (IsImageName(name) && !name.starts_with('.')) photos.push_back(entry.path());
  }
  std::ranges::sort(photos);
  return photos;
}

// A target without uint8 has another type hold the bytes, so the record of --pixels counts too.
bool TakesFrames(const GraphValue& input) {
  const Shape& shape = input.abstract.shape;
  return (input.abstract.dtype == DType::kUInt8 || PixelOrderOf(input)) && shape.has_rank() &&
         (shape.rank() == 3 || shape.rank() == 4) && (shape[-1].Is(1) || shape[-1].Is(3) || shape[-1].Is(4)) &&
         shape.element_count().max() > 0;
}

const GraphValue& FrameInput(const Graph& graph) {
  Strings names;
  const GraphValue* last = nullptr;
  for (const GraphInput& input : graph.inputs) {
    if (!input.default_value) names.push_back((last = &graph.value(input.value))->name);
  }
  if (names.size() != 1) {
    ThrowInvalid(
        "photos can feed only one input, but the model needs {}; freeze the others with --const, or give .npz files",
        names.empty() ? "none" : Join(names));
  }
  if (!TakesFrames(*last)) {
    ThrowInvalid("photos need an input of bytes with the channels last, but '{0}' is {1}; rewrite with --pixels {0}",
                 last->name, last->abstract);
  }
  return *last;
}

// A size that is not fixed follows the photo's proportions.
Tensor Fitted(const Tensor& photo, const Dim& height, const Dim& width) {
  const int64_t own_height = photo.sizes()[0];
  const int64_t own_width = photo.sizes()[1];
  const auto size = [](const Dim& dim, int64_t own, const Dim& other, int64_t own_other) {
    if (dim.is_static() || !other.is_static()) return dim.is_static() ? dim.size() : own;
    return std::max<int64_t>(1, (own * other.size() + own_other / 2) / own_other);
  };
  return FitImage(photo, size(height, own_height, width, own_width), size(width, own_width, height, own_height));
}

void CopyChannels(const Tensor& photo, int64_t channels, bool reverses, uint8_t* frame) {
  const auto* pixel = photo.data<uint8_t>();
  for (int64_t left = photo.element_count() / 4; left > 0; --left, pixel += 4, frame += channels) {
    if (channels == 1) {
      frame[0] = (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;  // The luma of ITU-R BT.601.
    } else {
      std::copy_n(pixel, channels, frame);
      if (reverses) std::swap(frame[0], frame[2]);
    }
  }
}

// The photos from `first` on. Those at the start fill a last batch, and all get the size of its first.
Tensor Frames(const GraphValue& input, const Strings& photos, int64_t first, int64_t count) {
  const Shape& shape = input.abstract.shape;
  Dim height = shape[-3];
  Dim width = shape[-2];
  const int64_t channels = shape[-1].size();
  Tensor frames;
  for (int64_t i = 0; i < count; ++i) {
    InterruptionCheck::Poll();
    const std::string& path = photos[(first + i) % photos.size()];
    const Tensor photo = Fitted(WithContext([&] { return path; }, [&] { return ReadImage(path); }), height, width);
    height = photo.sizes()[0];
    width = photo.sizes()[1];
    if (i == 0) frames = Tensor::Allocate(DType::kUInt8, {count, height.size(), width.size(), channels});
    CopyChannels(photo, channels, PixelOrderOf(input) == PixelOrder::kBgr,
                 frames.mutable_data<uint8_t>() + i * (frames.element_count() / count));
  }
  return Converted(frames.Reshaped(Ints(frames.sizes().end() - shape.rank(), frames.sizes().end())),
                   input.abstract.dtype);
}

}  // namespace

bool ForEachPhotoSample(const Graph& graph, const std::string& path, const SampleVisitor& visit) {
  const Strings photos = PhotosAt(path);
  if (photos.empty()) return false;
  const GraphValue& input = *WithContext([&] { return path; }, [&] { return &FrameInput(graph); });
  const Shape& shape = input.abstract.shape;
  const int64_t batch = shape.rank() == 4 && shape[0].is_static() ? shape[0].size() : 1;
  for (int64_t first = 0; first < std::ssize(photos); first += batch) {
    visit({batch == 1 ? photos[first] : Format("{} and {} more", photos[first], batch - 1),
           {{input.name, Frames(input, photos, first, batch)}}});
  }
  return true;
}

}  // namespace opexpand::inline internal
