#include "opexpand/formats/spill.h"

#include <algorithm>
#include <exception>

#include "opexpand/formats/file.h"
#include "opexpand/formats/temporary_folder.h"

namespace opexpand::inline internal {

void SpillResults(const Call& call, std::vector<Tensor>& results) {
  constexpr size_t kWorthwhile = size_t{1} << 20;
  if (std::ranges::none_of(call.inputs, [](const Abstract* input) { return input && IsInFile(input->constant); }))
    return;
  for (Tensor& result : results) {
    if (result.bytes().size() < kWorthwhile) continue;
    try {
      const TemporaryFolder folder;
      WriteWholeFile(folder.File("weights"), {result.data<char>(), result.bytes().size()});
      const auto file = std::make_shared<const MappedFile>(folder.File("weights"));
      result = {result.dtype(), result.sizes(), file, file->bytes()};
    } catch (const std::exception&) {
      return;
    }
  }
}

}  // namespace opexpand::inline internal
