// Draws the error along the depth.
#include <algorithm>
#include <cmath>

#include "opexpand/accuracy/report.h"
#include "opexpand/ir/text.h"

namespace opexpand {
namespace {

constexpr double kLeft = 56;
constexpr double kRight = 880;
constexpr double kTop = 56;
constexpr double kBottom = 340;
constexpr double kLineHeight = 18;
constexpr size_t kMostNamed = 5;
// Beyond these, a layer is as good as exact, or as lost.
constexpr double kHighest = 100;
constexpr double kLowest = -20;
constexpr std::string_view kOwnColour = "#d95f02";
constexpr std::string_view kTotalColour = "#1f5fa8";

// A model's names are any bytes, and XML takes only well-formed UTF-8 without control characters.
std::string Escaped(std::string_view name) {
  constexpr size_t kLongest = 90;
  std::string text = name.size() > kLongest ? "..." : "";
  for (const char letter : name.substr(name.size() - std::min(name.size(), kLongest))) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    text += letter < ' ' || letter > '~' ? "?"
            : is_markup                  ? Format("&#{};", static_cast<int>(letter))
                                         : std::string(1, letter);
  }
  return text;
}

std::string Label(double x, double y, std::string_view text, std::string_view anchor = "start",
                  std::string_view colour = "#222") {
  return Format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)"
                "\n",
                x, y, anchor, colour, text);
}

}  // namespace

std::string ToSvg(const AccuracyReport& report) {
  std::vector<LayerAccuracy> layers = report.layers;
  std::ranges::sort(layers, {}, &LayerAccuracy::depth);
  double low = 0;
  double high = 20;
  for (const LayerAccuracy& layer : layers) {
    for (const double snr : {layer.own_snr_db, layer.total_snr_db}) {
      low = std::min(low, 10 * std::floor(std::max(snr, kLowest) / 10));
      if (snr < kHighest) high = std::max(high, 10 * std::ceil(snr / 10));
    }
  }
  const auto x = [&](const LayerAccuracy& layer) {
    return kLeft + (kRight - kLeft) * (static_cast<double>(layer.depth) + 0.5) / static_cast<double>(layers.size());
  };
  const auto y = [&](double snr) {
    return kBottom - (kBottom - kTop) * (std::clamp(snr, low, high) - low) / (high - low);
  };
  const size_t named = std::min(layers.size(), kMostNamed);
  std::string svg = Format(R"(<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{0}" viewBox="0 0 900 {0}" )"
                           R"(font-family="sans-serif" font-size="13"><rect width="900" height="{0}" fill="white"/>)"
                           "\n",
                           kBottom + kLineHeight * static_cast<double>(named + 3));
  svg += Label(kLeft, 22, "Signal to noise along the depth, in dB; higher is better");
  svg += Label(kLeft, 40, "&#9679; a layer alone, on the original's values", "start", kOwnColour);
  svg += Label(kLeft + 330, 40, "&#8212; with all that it inherits", "start", kTotalColour);
  for (int level = static_cast<int>(low); level <= high; level += 10) {
    svg += Format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)", kLeft, y(level), kRight);
    svg += Label(kLeft - 8, y(level) + 4, Format("{}", level), "end");
  }
  svg += Label(kLeft, kBottom + kLineHeight, "inputs") + Label(kRight, kBottom + kLineHeight, "outputs", "end");
  std::string points;
  for (const LayerAccuracy& layer : layers) points += Format("{:.1f},{:.1f} ", x(layer), y(layer.total_snr_db));
  svg += Format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="2"/>)"
                "\n",
                points, kTotalColour);
  for (const LayerAccuracy& layer : layers) {
    svg += Format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"><title>{}: {:.1f} dB</title></circle>)"
                  "\n",
                  x(layer), y(layer.own_snr_db), kOwnColour, Escaped(layer.name), layer.own_snr_db);
  }
  for (size_t rank = 0; rank < named; ++rank) {
    const LayerAccuracy& layer = report.layers[rank];
    svg += Label(x(layer), y(layer.own_snr_db) - 7, Format("{}", rank + 1), "middle");
    svg += Label(kLeft, kBottom + kLineHeight * (static_cast<double>(rank) + 2.5),
                 Format("{}. {} ({}): {:.1f} dB", rank + 1, Escaped(layer.name), Escaped(layer.op), layer.own_snr_db));
  }
  return svg + "</svg>\n";
}

}  // namespace opexpand
