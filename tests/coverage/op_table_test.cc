// Keeps the table in docs/ops.md the same as the registry.
#include <algorithm>
#include <cstdlib>

#include <gtest/gtest.h>

#include "tests/support/support.h"

namespace opexpand::test {
namespace {

constexpr const char* kPage = "docs/ops.md";
constexpr std::string_view kHeading = "## Rules by op\n";

std::string OpTable() {
  const Toolkit& toolkit = SharedToolkit();
  std::string table = "\n| op | kernel | rules, in the order tried |\n| --- | --- | --- |\n";
  Strings others;
  for (const std::string& op : toolkit.ops().Names()) {
    Strings names;
    for (const Rule* rule : toolkit.rules().RulesFor(op)) {
      names.push_back(rule->name + (rule->approximation.empty() ? "" : " (approximate)"));
    }
    const bool has_kernel =
        op == "If" || op == "Loop" || std::ranges::any_of(kComputeTypes.ToVector(), [&](DType dtype) {
          return toolkit.kernels().Find(op, dtype) != nullptr;
        });
    if (names.empty() && !has_kernel) {
      others.push_back(op);
    } else {
      table += Format("| {} | {} | {} |\n", op, has_kernel ? "yes" : "", Join(names));
    }
  }
  return Format("{}\n## Ops with neither\n\n- {}\n", table, Join(others, "\n- "));
}

TEST(OpTable, IsCurrent) {
  const std::string page = ReadFile(kPage);
  ASSERT_NE(page.find(kHeading), std::string::npos);
  const std::string current = page.substr(0, page.find(kHeading) + kHeading.size()) + OpTable();
  if (std::getenv("UPDATE_DOCS") != nullptr) WriteFile(kPage, current);
  EXPECT_EQ(ReadFile(kPage), current) << "Run: UPDATE_DOCS=1 build/bin/coverage_tests --gtest_filter='OpTable.*'";
}

}  // namespace
}  // namespace opexpand::test
