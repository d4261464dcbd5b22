#include "opexpand/loops/crew.h"

#include <algorithm>
#include <exception>
#include <utility>

#include <oneapi/tbb/task_arena.h>

#include "opexpand/ir/interruption.h"
#include "opexpand/loops/backoff.h"
#include "opexpand/loops/threads.h"

namespace opexpand::inline internal {
namespace {

constexpr int kOpen = 1;
constexpr int kVisitor = 2;

}  // namespace

thread_local Crew* Crew::current_crew = nullptr;
thread_local Crew::Loop* Crew::current_loop = nullptr;

// A worker begins with its own share of the items, whose data its cache may hold from the last loop, and then helps.
class Crew::Loop {
 public:
  Loop(int64_t count, int workers, LoopBody body)
      : count_(count), workers_(workers), body_(body), outer_(current_loop) {}

  // Returns false if it has all its workers.
  bool Join() {
    if (joined_ >= workers_) return false;
    const int worker = joined_++;
    if (worker < workers_) Work(worker, nullptr);
    return worker < workers_;
  }

  void Work(int worker, const LoopBody* first) noexcept {
    Loop* const before = std::exchange(current_loop, this);
    const int share_count = std::min(workers_, kMostShares);
    try {
      if (first != nullptr) (*first)(0, 0);
      for (int turn = 0; turn < share_count; ++turn) {
        const int share = (worker + turn) % share_count;
        const int64_t begin = count_ * share / share_count;
        const int64_t end = count_ * (share + 1) / share_count;
        for (int64_t item = 0; (item = begin + shares_[share].taken++) < end && !IsCancelled();) {
          // Only the thread that began the run learns of Ctrl-C.
          InterruptionCheck::Poll();
          body_(item, worker);
        }
      }
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
    current_loop = before;
  }

  void RethrowFailure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr int kMostShares = 16;

  struct alignas(64) Share {
    std::atomic<int64_t> taken;
  };

  bool IsCancelled() const { return has_failed_ || (outer_ != nullptr && outer_->IsCancelled()); }

  const int64_t count_;
  const int workers_;
  const LoopBody body_;
  const Loop* const outer_;
  std::atomic<bool> has_failed_;
  std::exception_ptr failure_;
  alignas(64) std::atomic<int> joined_ = 1;
  std::array<Share, kMostShares> shares_;
};

Crew::Shift::Shift(Crew& crew)
    : outer_crew_(std::exchange(current_crew, &crew)), outer_loop_(std::exchange(current_loop, nullptr)) {
  crew.is_on_shift_.store(true, std::memory_order_relaxed);
}

Crew::Shift::~Shift() noexcept {
  Crew& crew = *current_crew;
  crew.is_on_shift_.store(false, std::memory_order_relaxed);
  if (crew.read_ahead_.has_lists()) {
    crew.Dismiss();
    crew.read_ahead_.Forget();
  }
  current_crew = outer_crew_;
  current_loop = outer_loop_;
}

Crew::Crew(int threads) : threads_(threads) {
  if (threads > 1) tasks_.emplace();
}

void Crew::Dismiss() {
  is_dismissed_ = true;
  if (tasks_) tasks_->wait();
  is_dismissed_ = false;
}

void Crew::Run(int64_t count, int workers, LoopBody body, const LoopBody* first) {
  if (current_crew == nullptr) {
    Crew own(tbb::this_task_arena::max_concurrency());
    const Shift shift(own);
    return Run(count, workers, body, first);
  }
  Loop loop(count, workers, body);
  current_crew->Lead(loop, workers, first);
  loop.RethrowFailure();
}

bool Crew::HasIdleThreads() {
  return current_crew != nullptr && current_crew->threads_ > 1 && current_loop == nullptr && StartThreads();
}

Crew* Crew::Offer(Chores& chores) {
  if (!HasIdleThreads()) return nullptr;
  current_crew->Recruit(1);
  current_crew->chores_ = &chores;
  return current_crew;
}

void Crew::WithdrawChores() {
  chores_ = nullptr;
  for (Backoff backoff; at_chores_ > 0;) backoff.Pause();
}

bool Crew::DoChore() {
  if (chores_ == nullptr) return false;
  ++at_chores_;
  Chores* chores = chores_;
  const bool has_worked = chores != nullptr && chores->DoNext();
  if (!has_worked) chores_.compare_exchange_strong(chores, nullptr);
  --at_chores_;
  return has_worked;
}

void Crew::ReadSoon(const std::shared_ptr<const ReadingList>& list, int64_t position) {
  if (!HasIdleThreads()) return;
  current_crew->read_ahead_.Reach(list, position);
  current_crew->Recruit(1);
}

void Crew::Lead(Loop& loop, int workers, const LoopBody* first) {
  const auto board = std::ranges::find_if(boards_, [](Board& each) { return !each.is_taken.exchange(true); });
  if (board == boards_.end()) return loop.Work(0, first);
  Recruit(workers - 1);
  board->loop = &loop;
  board->state |= kOpen;
  // One that was just leaving has now either seen the loop, or is replaced.
  Recruit(workers - 1);
  loop.Work(0, first);
  board->state &= ~kOpen;
  for (Backoff backoff; board->state != 0;) {
    if (!VisitBoards() && !read_ahead_.FetchSome()) backoff.Pause();
  }
  board->is_taken = false;
}

void Crew::Recruit(int helpers) {
  for (int known = helpers_; known < std::min(helpers + (current_loop != nullptr ? threads_ : 0), threads_ - 1);) {
    if (!helpers_.compare_exchange_weak(known, known + 1)) continue;
    tasks_->run([this] { Help(); });
    ++known;
  }
}

void Crew::Help() {
  Crew* const crew_before = std::exchange(current_crew, this);
  for (Backoff backoff; !is_dismissed_ && (backoff.is_brief() || (is_on_shift_ && !backoff.is_long()));) {
    if (VisitBoards() || DoChore() || read_ahead_.FetchSome()) {
      backoff = {};
    } else {
      backoff.Pause();
    }
  }
  --helpers_;
  VisitBoards();
  current_crew = crew_before;
}

bool Crew::VisitBoards() {
  for (Board& board : boards_) {
    if ((board.state & kOpen) == 0) continue;
    const bool is_open = (board.state.fetch_add(kVisitor) & kOpen) != 0;
    const bool has_worked = is_open && board.loop->Join();
    if (is_open) board.state &= ~kOpen;
    board.state -= kVisitor;
    if (has_worked) return true;
  }
  return false;
}

}  // namespace opexpand::inline internal
