// The transport between ranks on MPI 4, whose large-count calls take tensors of any size.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <thread>

#include <mpi.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "opexpand/distributed/transport.h"
#include "opexpand/loops/layout.h"

namespace opexpand {
namespace {

// An abort makes mpiexec drop what it has not yet read from our standard error, which is the reason for the abort.
void AwaitErrorReader() {
  constexpr int kMostMilliseconds = 2000;
  int unread = 0;
  for (int waited = 0; waited < kMostMilliseconds && ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0;
       ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

constexpr int64_t kPieceBytes = int64_t{1} << 20;
// The most that one call reduces, since MPI allocates as much again for it.
constexpr int64_t kReducedBytes = int64_t{128} << 20;

// MPI's own maximum and minimum keep or drop a NaN by the order of the ranks.
template <class T, Reduction kReduction>
void CombineKeepingNan(const void* from, void* into, MPI_Count count) {
  for (MPI_Count i = 0; i < count; ++i) {
    const T value = static_cast<const T*>(from)[i];
    T& result = static_cast<T*>(into)[i];
    // The order of the zeros' signs also settles a tie, so that all ranks get the same bits.
    const bool above = value > result || (value == result && std::signbit(result));
    if (std::isnan(value) || (!std::isnan(result) && above == (kReduction == Reduction::kMax))) result = value;
  }
}

template <Reduction kReduction>
void CombineFloats(void* from, void* into, MPI_Count* count, MPI_Datatype* type) {
  (*type == MPI_FLOAT ? CombineKeepingNan<float, kReduction> : CombineKeepingNan<double, kReduction>)(from, into,
                                                                                                      *count);
}

MPI_Datatype TypeFor(DType dtype, Reduction reduction) {
  // Unsigned sums wrap around, to the same bits as signed ones should.
  const bool is_signed = IsSigned(dtype) && reduction != Reduction::kSum;
  if (IsFloat(dtype)) return dtype == DType::kFloat32 ? MPI_FLOAT : MPI_DOUBLE;
  switch (ByteWidth(dtype)) {
    case 1: return is_signed ? MPI_INT8_T : MPI_UINT8_T;
    case 2: return is_signed ? MPI_INT16_T : MPI_UINT16_T;
    case 4: return is_signed ? MPI_INT32_T : MPI_UINT32_T;
    default: return is_signed ? MPI_INT64_T : MPI_UINT64_T;
  }
}

class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    int started = 0;
    MPI_Initialized(&started);
    owns_mpi_ = started == 0;
    int support = 0;
    if (owns_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &support);
    // A copy, so that no message mixes with those of the program around.
    MPI_Comm_dup(MPI_COMM_WORLD, &world_);
    MPI_Comm_set_errhandler(world_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &size_);
    MPI_Op_create_c(CombineFloats<Reduction::kMax>, /*commute=*/1, &float_max_);
    MPI_Op_create_c(CombineFloats<Reduction::kMin>, /*commute=*/1, &float_min_);
    heard_.resize(size_);
    sends_.resize(size_, MPI_REQUEST_NULL);
    receives_.resize(size_, MPI_REQUEST_NULL);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::optional<Dissent> Agree(const Members& members, const Intent& intent, double timeout_seconds) override {
    told_ = intent;
    for (const int peer : members) {
      if (peer == rank_) continue;
      MPI_Irecv(&heard_[peer], sizeof(Intent), MPI_BYTE, peer, kIntentTag, world_, &receives_[peer]);
      MPI_Isend(&told_, sizeof(Intent), MPI_BYTE, peer, kIntentTag, world_, &sends_[peer]);
    }
    const double start = MPI_Wtime();
    for (size_t left = members.size() - 1; left > 0;) {
      int peer = 0;
      int arrived = 0;
      MPI_Testany(size_, receives_.data(), &peer, &arrived, MPI_STATUS_IGNORE);
      if (arrived != 0) {
        if (heard_[peer].hash != intent.hash) return Dissent{peer, heard_[peer]};
        --left;
      } else if (const double waited = MPI_Wtime() - start; waited > timeout_seconds) {
        return Dissent{*std::ranges::find_if(members, [&](int each) { return receives_[each] != MPI_REQUEST_NULL; })};
      } else {
        Pause(waited);
      }
    }
    for (const int peer : members) MPI_Wait(&sends_[peer], MPI_STATUS_IGNORE);
    return std::nullopt;
  }

  void Broadcast(const Members& members, const void* from, void* to, int64_t bytes, int root) override {
    if (bytes == 0) return;
    const bool is_root = members[root] == rank_;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibcast_c(is_root ? const_cast<void*>(from) : to, bytes, MPI_BYTE, root, CommunicatorOf(members), &request);
    // The root makes its own copy while the others fetch theirs, and lets MPI make progress between pieces.
    for (int64_t done = 0; is_root && done < bytes; done += kPieceBytes) {
      int finished = 0;
      MPI_Test(&request, &finished, MPI_STATUS_IGNORE);
      std::memcpy(Advance(to, done), Advance(from, done), std::min(kPieceBytes, bytes - done));
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }

  void AllGather(const Members& members, const void* from, void* to, int64_t bytes) override {
    if (bytes > 0) MPI_Allgather_c(from, bytes, MPI_BYTE, to, bytes, MPI_BYTE, CommunicatorOf(members));
  }

  void AllReduce(const Members& members, const void* from, void* to, int64_t count, DType dtype,
                 Reduction reduction) override {
    const int64_t width = ByteWidth(dtype);
    for (int64_t done = 0; done < count * width; done += kReducedBytes) {
      MPI_Allreduce_c(Advance(from, done), Advance(to, done), std::min(kReducedBytes, count * width - done) / width,
                      TypeFor(dtype, reduction), OpFor(dtype, reduction), CommunicatorOf(members));
    }
  }

  void ReduceScatter(const Members& members, const void* from, void* to, int64_t count, DType dtype,
                     Reduction reduction) override {
    if (count == 0) return;
    MPI_Reduce_scatter_block_c(from, to, count, TypeFor(dtype, reduction), OpFor(dtype, reduction),
                               CommunicatorOf(members));
  }

  void Close() override {
    for (auto& [members, group] : groups_) MPI_Comm_free(&group);
    MPI_Op_free(&float_max_);
    MPI_Op_free(&float_min_);
    MPI_Comm_free(&world_);
    if (owns_mpi_) MPI_Finalize();
  }

  [[noreturn]] void Abort(int exit_code) override {
    AwaitErrorReader();
    MPI_Abort(MPI_COMM_WORLD, exit_code);
    std::_Exit(exit_code);
  }

 private:
  static constexpr int kIntentTag = 0;
  static constexpr int kGroupTag = 1;

  // A long wait leaves the core to other threads and ranks, and ends at most a twentieth late.
  static void Pause(double waited_seconds) {
    if (waited_seconds < 0.002) return std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(waited_seconds / 20, 0.01)));
  }

  // Made on first use, by the members alone.
  MPI_Comm CommunicatorOf(const Members& members) {
    const auto [entry, added] = groups_.try_emplace(members, MPI_COMM_NULL);
    if (added) {
      MPI_Group all = MPI_GROUP_NULL;
      MPI_Group some = MPI_GROUP_NULL;
      MPI_Comm_group(world_, &all);
      MPI_Group_incl(all, static_cast<int>(members.size()), members.data(), &some);
      MPI_Comm_create_group(world_, some, kGroupTag, &entry->second);
      MPI_Group_free(&some);
      MPI_Group_free(&all);
    }
    return entry->second;
  }

  MPI_Op OpFor(DType dtype, Reduction reduction) const {
    if (reduction == Reduction::kSum) return dtype == DType::kBool ? MPI_BOR : MPI_SUM;
    if (IsFloat(dtype)) return reduction == Reduction::kMax ? float_max_ : float_min_;
    return reduction == Reduction::kMax ? MPI_MAX : MPI_MIN;
  }

  bool owns_mpi_ = false;
  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  MPI_Op float_max_ = MPI_OP_NULL;
  MPI_Op float_min_ = MPI_OP_NULL;
  std::map<Members, MPI_Comm> groups_;
  // MPI goes on using these after a dissent, so they outlive the call. The vectors are indexed by rank.
  Intent told_;
  std::vector<Intent> heard_;
  std::vector<MPI_Request> sends_;
  std::vector<MPI_Request> receives_;
};

}  // namespace

Transport* OpexpandOpenTransport() { return new MpiTransport(); }

}  // namespace opexpand
