// Decodes JPEG with libjpeg-turbo, and PNG with libpng.
#include <memory>

#include <png.h>
#include <turbojpeg.h>

#include "opexpand/formats/file.h"
#include "opexpand/images/image.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

constexpr int64_t kChannels = 4;
constexpr int kFull = 255;

// A few bytes of a header can ask for any size.
Tensor Canvas(int64_t height, int64_t width) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  if (height < 1 || width < 1 || height > kMostPixels / width) {
    ThrowInvalid("won't read an image of {} by {} pixels", width, height);
  }
  return Tensor::Allocate(DType::kUInt8, {height, width, kChannels});
}

// As Adobe writes them, the inks are inverted.
void InksToColours(Tensor& image) {
  auto* bytes = image.mutable_data<uint8_t>();
  for (int64_t at = 0, count = image.element_count(); at < count; at += kChannels) {
    for (int64_t i = at; i < at + 3; ++i) bytes[i] = (bytes[i] * bytes[at + 3] + kFull / 2) / kFull;
    bytes[at + 3] = kFull;
  }
}

Tensor DecodeJpeg(std::span<const std::byte> file) {
  const std::unique_ptr<void, void (*)(tjhandle)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  if (!decoder) throw std::bad_alloc();
  // Many sound photos draw a warning. One that is cut short would be filled with grey.
  const auto check = [&](int status) {
    if (status == 0) return;
    const std::string_view message = tj3GetErrorStr(decoder.get());
    if (tj3GetErrorCode(decoder.get()) == TJERR_FATAL || message.find("remature end") != std::string_view::npos) {
      ThrowInvalid("{}", message);
    }
  };
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  check(tj3DecompressHeader(decoder.get(), bytes, file.size()));
  Tensor image = Canvas(tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT), tj3Get(decoder.get(), TJPARAM_JPEGWIDTH));
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool has_inks = space == TJCS_CMYK || space == TJCS_YCCK;
  check(tj3Decompress8(decoder.get(), bytes, file.size(), image.mutable_data<unsigned char>(), 0,
                       has_inks ? TJPF_CMYK : TJPF_RGBA));
  if (has_inks) InksToColours(image);
  return image;
}

Tensor DecodePng(std::span<const std::byte> file) {
  png_image png = {.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, void (*)(png_imagep)> guard(&png, png_image_free);
  const auto check = [&](int succeeded) {
    if (succeeded == 0) ThrowInvalid("{}", std::string_view(png.message));
  };
  check(png_image_begin_read_from_memory(&png, file.data(), file.size()));
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Tensor image = Canvas(png.height, png.width);
  check(png_image_finish_read(&png, nullptr, image.mutable_data(), 0, nullptr));
  return image;
}

}  // namespace

bool IsImageName(std::string_view path) {
  return HasExtension(path, ".jpg") || HasExtension(path, ".jpeg") || HasExtension(path, ".png");
}

Tensor ReadImage(const std::string& path) {
  const MappedFile file(path);
  if (file.text().starts_with("\xff\xd8")) return DecodeJpeg(file.bytes());
  if (file.text().starts_with("\x89PNG")) return DecodePng(file.bytes());
  ThrowInvalid("is neither a JPEG nor a PNG file");
}

}  // namespace opexpand::inline internal
