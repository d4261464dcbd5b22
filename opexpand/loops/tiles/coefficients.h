// The numbers in the functions that the interpreter and the code generator share, so that their results agree.
// Polynomials start at the constant term, and are minimax fits of the relative error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace opexpand::tiles {

// exp(x) = 2^n exp(r), where n = round(x / ln 2) and r = x - n ln 2.
inline constexpr float kLog2E = 1.44269502F;
inline constexpr float kWholeBias = 0x1.8p23F;  // Floats of this size are whole numbers.
// ln 2 in two parts, the first so short that its product with n is exact.
inline constexpr float kLn2High = 0.693145752F;
inline constexpr float kLn2Low = 1.42860677e-6F;
inline constexpr std::array kExpPolynomial = {1.0F, 1.0F, 0.499992311F, 0.166671157F, 0.0418902747F, 0.00831250846F};
inline constexpr float kModerateExp = 87;  // Up to this |x|, exp(x) is a normal float.
inline constexpr float kVanishingExp = -104;
inline constexpr float kOverflowingExp = 89;
inline constexpr float kExpShift = 32;  // Between those two, 2^(n - shift) and 2^shift are normal.

// log(x) = n ln 2 + f + f^2 P(f), where x = 2^n (1 + f), and 1 + f lies between the roots of 1/2 and 2.
inline constexpr uint32_t kRootOfHalfBits = 0x3F3504F3;
inline constexpr uint32_t kExponentBits = 0x7F800000;
inline constexpr uint32_t kSignAndExponentBits = 0xFF800000;
inline constexpr float kLn2PerExponentBit = 0.693147181F * 0x1p-23F;
inline constexpr std::array kLogPolynomial = {-0.499999911F, 0.333339512F, -0.250017554F, 0.199620679F,
                                              -0.165704951F, 0.149180025F, -0.14307642F,  0.0873491168F};
inline constexpr int kSubnormalShift = 24;  // A subnormal number times this power of 2 is normal.

// sin(x) = (-1)^n sin(r), where r = x - n pi. So is cos(x), where r = x - (n - 1/2) pi.
inline constexpr float kInversePi = 0.318309886F;
// The first three are so short that their products with n or n - 1/2 are exact.
inline constexpr std::array kPiParts = {0x1.92p1F, 0x1.fbp-11F, 0x1.51p-21F, 0x1.0b4612p-33F};
inline constexpr float kModerateAngle = 39000;
// sin(r) = r P(r^2).
inline constexpr std::array kSinPolynomial = {1.0F, -0.166666582F, 0.00833304599F, -0.000198080394F, 2.60216689e-06F};

// x P(x^2) / Q(x^2). Past the fitted range x^2 stops growing, so the result passes 1, and is clamped.
template <size_t terms>
struct OddRational {
  float range;
  std::array<float, terms> p;
  std::array<float, terms> q;
};

inline constexpr OddRational<5> kTanhFit = {9,
                                            {1.0F, 0.133810267F, 0.00349558913F, 2.06090972e-05F, 1.33546809e-08F},
                                            {1.0F, 0.467143416F, 0.0258769859F, 0.000328563649F, 7.7765668e-07F}};
inline constexpr OddRational<6> kErfFit = {
    3.95F,
    {1.12837911F, 0.191550389F, 0.0528754592F, 0.00380816567F, 0.000284688023F, 2.02590991e-06F},
    {1.0F, 0.503089786F, 0.114559658F, 0.0150550976F, 0.00117072719F, 3.78318364e-05F}};

}  // namespace opexpand::tiles
