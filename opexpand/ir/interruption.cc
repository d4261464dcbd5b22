#include "opexpand/ir/interruption.h"

#include <utility>

namespace opexpand {
namespace {

thread_local const InterruptionCheck* innermost = nullptr;

}  // namespace

InterruptionCheck::InterruptionCheck(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

InterruptionCheck::~InterruptionCheck() { innermost = outer_; }

void InterruptionCheck::Poll() {
  for (const InterruptionCheck* each = innermost; each != nullptr; each = each->outer_) each->check_();
}

}  // namespace opexpand
