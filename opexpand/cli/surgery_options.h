// --then, --batch, --pixels, and the options that go with them.
#pragma once

#include "opexpand/cli/arguments.h"
#include "opexpand/surgery/request.h"

namespace opexpand::cli {

class SurgeryOptions {
 public:
  void Declare(Arguments& arguments);
  SurgeryRequest Parse() const;

 private:
  SurgeryRequest request_;
  std::vector<std::string> connections_;
  std::string mean_;
  std::string std_dev_;
};

}  // namespace opexpand::cli
