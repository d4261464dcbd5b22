// Reads photos, and brings them to the size of a frame.
#pragma once

#include <string>
#include <string_view>

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

// By its extension.
bool IsImageName(std::string_view path);

// An image is uint8[height,width,channels].

// A JPEG or PNG file, whatever its name, as red, green, blue and alpha. Errors don't name the file.
Tensor ReadImage(const std::string& path);

// Scales it to cover that size, with a bilinear filter that widens as the image shrinks, and keeps the middle.
Tensor FitImage(const Tensor& image, int64_t height, int64_t width);

}  // namespace opexpand::inline internal
