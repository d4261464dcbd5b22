// Replays each file of findings/NAME/ through the fuzzer NAME's entry point, in every variant.
#include <filesystem>
#include <regex>

#include <gmock/gmock.h>

#include "tests/fuzz/fuzzers/entry_points.h"
#include "tests/support/support.h"

namespace opexpand::fuzz {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> Findings() {
  std::vector<fs::path> paths;
  for (const auto& entry : fs::recursive_directory_iterator("tests/fuzz/findings")) {
    if (entry.is_regular_file()) paths.push_back(entry.path());
  }
  return paths;
}

class Finding : public testing::TestWithParam<fs::path> {};

TEST_P(Finding, IsAcceptedOrRefusedAsItStates) {
  const EntryPoint entry_point = FindEntryPoint(GetParam().parent_path().filename().string());
  const std::string input = test::ReadFile(GetParam());
  std::smatch refused;
  if (std::regex_search(input, refused, std::regex("# refused (.*)"))) {
    EXPECT_THAT(entry_point(input, 0), testing::HasSubstr(refused.str(1)));
  } else {
    EXPECT_EQ(entry_point(input, 0), "");
  }
  for (size_t variant = 1; variant < VariantCount(); ++variant) {
    EXPECT_NO_THROW(entry_point(input, variant)) << "variant " << variant;
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Finding, testing::ValuesIn(Findings()),
                         [](const auto& finding) { return finding.param.stem().string(); });

}  // namespace
}  // namespace opexpand::fuzz
