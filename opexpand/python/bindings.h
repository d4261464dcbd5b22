// The parts of the extension. python/opexpand/ is the package that calls them.
#pragma once

#include <memory>

#include "opexpand/python/conversion.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand::python {

// A toolkit, which may be changed only while no call is using it. Only a thread that holds the lock may touch this.
class Workshop {
 public:
  explicit Workshop(std::shared_ptr<Toolkit> toolkit) : toolkit_(std::move(toolkit)) {}

  // Returns work(toolkit), while other threads run.
  template <class Work>
  auto Use(const Work& work) {
    const Hold hold(users_);
    const Unlocked unlocked;
    return work(static_cast<const Toolkit&>(*toolkit_));
  }

  template <class Work>
  void Change(const Work& work) {
    if (users_ > 0) ThrowInvalid("a toolkit can't be changed while it is in use");
    const Hold hold(users_);
    work(*toolkit_);
  }

 private:
  struct Hold {
    explicit Hold(int& count) : users(count) { ++users; }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { --users; }
    int& users;
  };

  std::shared_ptr<Toolkit> toolkit_;
  int users_ = 0;
};

using WorkshopHandle = std::shared_ptr<Workshop>;

// It borrows the function, which may be None.
OpReference ReferenceOf(const Object& function);

void DefineCommands(Module& module);
void DefineRegistration(Module& module);
void DefineEmitter(Module& module);

}  // namespace opexpand::python
