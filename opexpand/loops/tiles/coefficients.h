// The numbers in Exp, Tanh and Erf, which the interpreter and the code generator share so that their results agree.
// Polynomials start at the constant term, and are minimax fits of the relative error.
#pragma once

#include <array>
#include <cstddef>

namespace opexpand::tiles {

// exp(x) = 2^n exp(r), where n = round(x / ln 2) and r = x - n ln 2.
inline constexpr float kLog2E = 1.44269502F;
inline constexpr float kExpBias = 0x1.8p23F;  // Floats of this size are whole numbers.
// ln 2 in two parts, the first so short that its product with n is exact.
inline constexpr float kLn2High = 0.693145752F;
inline constexpr float kLn2Low = 1.42860677e-6F;
inline constexpr std::array kExpPolynomial = {1.0F, 1.0F, 0.499992311F, 0.166671157F, 0.0418902747F, 0.00831250846F};
inline constexpr float kModerateExp = 87;  // Up to this |x|, exp(x) is a normal float.
inline constexpr float kVanishingExp = -104;
inline constexpr float kOverflowingExp = 89;
inline constexpr float kExpShift = 32;  // Between those two, 2^(n - shift) and 2^shift are normal.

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
