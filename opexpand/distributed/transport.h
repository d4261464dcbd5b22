// What carries bytes between ranks. The implementation, on MPI, is a library that only a job of ranks loads.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "opexpand/infer/collectives.h"

namespace opexpand {

// Ranks of the world, in the order that numbers them within a group.
using Members = std::vector<int>;

// What a rank is about to do with others.
struct Intent {
  uint64_t hash = 0;             // Of all that the ranks must agree on.
  std::array<char, 248> text{};  // The same in words, perhaps cut short.
};

// One thread at a time may call it. All members make the same call, and MPI ends the job if one fails.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  struct Dissent {
    int rank;
    std::optional<Intent> intent;  // Nullopt if it sent none in time.
  };
  // Tells each member this rank's intent, and waits for theirs. Two ranks read each other's intents in the order sent,
  // whatever the group, so they also notice if they meet in different groups. After a dissent only Abort may follow.
  virtual std::optional<Dissent> Agree(const Members& members, const Intent& intent, double timeout_seconds) = 0;

  // On the root, `to` becomes a copy of `from`; elsewhere `from` is not read.
  virtual void Broadcast(const Members& members, const void* from, void* to, int64_t bytes, int root) = 0;
  // `to` takes `bytes` from each member in turn.
  virtual void AllGather(const Members& members, const void* from, void* to, int64_t bytes) = 0;
  // `count` elements arrive in `to`. The dtype is a compute type, but not a 16-bit float.
  virtual void AllReduce(const Members& members, const void* from, void* to, int64_t count, DType dtype,
                         Reduction reduction) = 0;
  virtual void ReduceScatter(const Members& members, const void* from, void* to, int64_t count, DType dtype,
                             Reduction reduction) = 0;

  // All ranks call it, last.
  virtual void Close() = 0;
  [[noreturn]] virtual void Abort(int exit_code) = 0;
};

// The library's entry point, which starts MPI unless the program has. The caller owns the result.
extern "C" Transport* OpexpandOpenTransport();

}  // namespace opexpand
