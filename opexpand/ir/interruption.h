// Lets a host end a command from within, as on Ctrl-C.
#pragma once

#include <functional>
#include <string>

namespace opexpand {

// It is no std::exception, so nothing takes it for a rule's refusal. A host derives its own from it.
struct Interruption {
  Interruption() = default;
  Interruption(const Interruption&) = default;
  Interruption& operator=(const Interruption&) = default;
  virtual ~Interruption() = default;

  std::string node;  // That was being inferred or expanded, if any.
};

// While it lives, long work on this thread calls `check` often. That may throw an Interruption.
class InterruptionCheck {
 public:
  explicit InterruptionCheck(std::function<void()> check);
  InterruptionCheck(const InterruptionCheck&) = delete;
  InterruptionCheck& operator=(const InterruptionCheck&) = delete;
  ~InterruptionCheck();

  static void Poll();

 private:
  std::function<void()> check_;
  const InterruptionCheck* outer_;
};

// Returns body(). An Interruption gets describe() as its node; the outermost call has the last word.
template <class Describe, class Body>
decltype(auto) AtNode(const Describe& describe, const Body& body) {
  try {
    return body();
  } catch (Interruption& interruption) {
    interruption.node = describe();
    throw;
  }
}

}  // namespace opexpand
