#include "opexpand/formats/npz.h"

#include <memory>

#include <miniz.h>

#include "opexpand/formats/file.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

[[noreturn]] void ThrowDamaged(mz_zip_archive& archive) {
  ThrowInvalid("is damaged: {}", mz_zip_get_error_string(mz_zip_get_last_error(&archive)));
}

NpyReader Open(mz_zip_archive& archive, const mz_zip_archive_file_stat& entry) {
  using Stream = std::unique_ptr<mz_zip_reader_extract_iter_state, decltype(&mz_zip_reader_extract_iter_free)>;
  const auto stream = std::make_shared<Stream>(mz_zip_reader_extract_iter_new(&archive, entry.m_file_index, 0),
                                               mz_zip_reader_extract_iter_free);
  if (!*stream) ThrowDamaged(archive);
  constexpr uint64_t kBestRatio = 1032;  // Of Deflate.
  if (entry.m_uncomp_size / kBestRatio > entry.m_comp_size) ThrowInvalid("is damaged: its size is false");
  return {entry.m_uncomp_size, [&archive, stream, left = entry.m_uncomp_size](std::span<char> to) mutable {
            if (to.empty()) return;
            if (mz_zip_reader_extract_iter_read(stream->get(), to.data(), to.size()) != to.size())
              ThrowInvalid("is damaged, or cut short");
            left -= to.size();
            if (left > 0) return;
            // Only a read past the end finishes the stream, and only closing that checks the checksum.
            char more = 0;
            if (mz_zip_reader_extract_iter_read(stream->get(), &more, 1) != 0 ||
                mz_zip_reader_extract_iter_free(stream->release()) == 0) {
              ThrowDamaged(archive);
            }
          }};
}

}  // namespace

void ForEachInNpz(const std::string& path,
                  const std::function<void(const std::string&, const std::function<NpyReader()>&)>& visit) {
  const auto read = [&] {
    const MappedFile file(path);
    mz_zip_archive archive{};
    if (mz_zip_reader_init_mem(&archive, file.bytes().data(), file.bytes().size(), 0) == 0) {
      ThrowInvalid("is not an .npz archive");
    }
    const std::unique_ptr<mz_zip_archive, mz_bool (*)(mz_zip_archive*)> closer(&archive, mz_zip_reader_end);
    for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&archive); ++index) {
      mz_zip_archive_file_stat entry{};
      if (mz_zip_reader_file_stat(&archive, index, &entry) == 0) ThrowDamaged(archive);
      std::string name = entry.m_filename;
      WithContext([&] { return name; },
                  [&] { visit(name.substr(0, name.rfind(".npy")), [&] { return Open(archive, entry); }); });
    }
  };
  WithContext([&] { return path; }, read);
}

}  // namespace opexpand::inline internal
