// A host program may have set a locale whose numbers have a decimal comma.
#include <clocale>
#include <cstdlib>
#include <locale>

#include <gmock/gmock.h>

#include "opexpand/formats/temporary_folder.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

class CommaLocale : public testing::Test {
 protected:
  void SetUp() override {
    WriteFile(folder.File("comma.txt"),
              "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n");
    // It complains of the categories that are left out, and writes the locale all the same.
    const std::string command = Format("localedef -c -i '{0}/comma.txt' '{0}/comma' 2>/dev/null", folder.path());
    std::ignore = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
    setenv("LOCPATH", folder.path().c_str(), 1);
    if (std::setlocale(LC_NUMERIC, "comma") == nullptr) GTEST_SKIP() << "localedef can't make a locale here";
    std::locale::global(std::locale(std::locale::classic(), "comma", std::locale::numeric));
    ASSERT_EQ(std::strtod("0,5", nullptr), 0.5);
  }
  void TearDown() override {
    std::locale::global(std::locale::classic());
    unsetenv("LOCPATH");
  }

  TemporaryFolder folder;
};

TEST_F(CommaLocale, TextIsReadAndWrittenWithPoints) {
  const Model model =
      Parse("g (float[2] x) => (float[2] y) <float c = {1234.5}> { a = LeakyRelu<alpha = 0.25>(x)  y = Add(a, c) }");
  const Feeds inputs = {{"x", TensorOf("[-2.0, 0.5]")}};
  const std::vector<double> expected = {1234, 1235};
  EXPECT_EQ(RunModel(model, inputs)[0].ToDoubles(), expected);
  Toolkit::Save(model, folder.File("m.onnxtxt"));
  EXPECT_THAT(ReadFile(folder.File("m.onnxtxt")),
              testing::AllOf(testing::HasSubstr("1234.5"), testing::HasSubstr("0.25")));
  EXPECT_EQ(RunModel(SharedToolkit().Load(folder.File("m.onnxtxt")), inputs)[0].ToDoubles(), expected);
}

}  // namespace
}  // namespace opexpand::test
