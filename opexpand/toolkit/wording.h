// Tables and numbers, as reports word them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/accuracy/report.h"
#include "opexpand/expander/lower.h"

namespace opexpand::inline internal {

using Table = std::vector<Strings>;
// Aligns the columns. `layout` has an 'r' for each that is aligned right, and an 'l' for each other.
std::string TableText(const Table& rows, std::string_view layout);

// "1 node", "2 nodes".
std::string Count(int64_t count, std::string_view noun);
// "90.4 MB".
std::string Bytes(int64_t bytes);
// "812 us", "3.4 ms", "1.2 s".
std::string Duration(double seconds);
std::string Word(Decision::Outcome outcome);

// "41.2 dB", "exact" or "lost".
std::string Decibels(double snr);

std::string AccuracyTable(const std::vector<OutputAccuracy>& outputs);

}  // namespace opexpand::inline internal
