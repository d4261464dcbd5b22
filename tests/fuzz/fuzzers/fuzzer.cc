// Gives libFuzzer the entry point that FUZZER names.
#include <cstdint>

#include "tests/fuzz/fuzzers/entry_points.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace opexpand::fuzz;
  static const EntryPoint entry_point = FindEntryPoint(FUZZER);
  // With the variant in the length and not in a prefix, an input is a file that the command line takes as it is.
  entry_point({reinterpret_cast<const char*>(data), size}, size % VariantCount());
  return 0;
}
