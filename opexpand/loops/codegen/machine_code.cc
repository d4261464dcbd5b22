#include "opexpand/loops/codegen/machine_code.h"

#ifdef OPEXPAND_GENERATES_X86
#include <map>
#include <mutex>
#include <string>

#include <sys/mman.h>

#include "opexpand/ir/fork_safety.h"
#include "opexpand/loops/codegen/x86/loops.h"

namespace opexpand::tiles {
namespace {

// Executable copies of code. The layers of a model mostly have the same chains, which share one copy.
class CodePages {
 public:
  // Null if the system refuses. A page is never writable and executable at once.
  std::shared_ptr<const void> Install(const std::string& code) {
    const std::scoped_lock lock(mutex_);
    if (installed_.size() > 2 * size_after_sweep_) {
      std::erase_if(installed_, [](const auto& entry) { return entry.second.expired(); });
      size_after_sweep_ = installed_.size();
    }
    std::weak_ptr<const void>& known = installed_[code];
    if (std::shared_ptr<const void> pages = known.lock()) return pages;

    void* const address = mmap(nullptr, code.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) return nullptr;
    const std::shared_ptr<void> pages(address, [size = code.size()](void* start) { munmap(start, size); });
    code.copy(static_cast<char*>(address), code.size());
    if (mprotect(address, code.size(), PROT_READ | PROT_EXEC) != 0) return nullptr;
    known = pages;
    return pages;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const void>> installed_;
  size_t size_after_sweep_ = 0;
};

}  // namespace

MachineCode::MachineCode(const Chain& chain, int64_t columns) {
  const NoFork no_fork;
  static CodePages pages;
  const int lanes = ChainLanes();
  if (lanes < 8) return;
  const std::string code = AssembleX86Loops(chain, lanes, columns);
  if (!code.empty()) pages_ = pages.Install(code);
  entry_ = reinterpret_cast<decltype(entry_)>(const_cast<void*>(pages_.get()));
}

}  // namespace opexpand::tiles
#else
opexpand::tiles::MachineCode::MachineCode(const Chain& /*chain*/, int64_t /*columns*/) {}
#endif
