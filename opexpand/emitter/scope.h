// One graph under construction: the emitter's main graph, or a subgraph that is open.
#pragma once

#include "opexpand/emitter/emitter.h"
#include "opexpand/emitter/graph_builder.h"

namespace opexpand {

class Emitter::Scope : public GraphBuilder {
 public:
  explicit Scope(int serial) : serial_(serial) {}

  int serial() const { return serial_; }
  // The outer values that graph().captures stand for.
  Values& captured() { return captured_; }

 private:
  int serial_;
  Values captured_;
};

}  // namespace opexpand
