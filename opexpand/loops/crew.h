// TBB's threads, held for a run of short loops. Its own scheduler takes microseconds to hand one out, which is as long
// as a decoder's or a recurrence's products take. So a helper is one task that looks for loops, and ends when it finds
// none for a while.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include <oneapi/tbb/task_group.h>

#include "opexpand/loops/chores.h"
#include "opexpand/loops/parallel.h"
#include "opexpand/loops/read_ahead.h"

namespace opexpand::inline internal {

// Its shifts and its end are in one arena.
class Crew {
  class Loop;

 public:
  // While it lives, the crew serves the loops of the thread that made it, and those within them. Helpers stay for a
  // moment longer, so that a short run neither waits for them to go, nor has to call them back.
  class Shift {
   public:
    explicit Shift(Crew& crew);
    Shift(const Shift&) = delete;
    Shift& operator=(const Shift&) = delete;
    ~Shift() noexcept;

   private:
    Crew* const outer_crew_;
    Loop* const outer_loop_;
  };

  explicit Crew(int threads);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() noexcept { Dismiss(); }

  // Calls body(item, worker) for each item, on the current crew or else a new one. Before the caller joins in, it calls
  // `first`, if that is set. It waits only for items that have begun. The first exception reaches it, and ends the loop
  // and those within it.
  static void Run(int64_t count, int workers, LoopBody body, const LoopBody* first = nullptr);

  // Whether the current crew may have any. Within a loop it has none.
  static bool HasIdleThreads();
  // Has the current crew's idle threads fetch the list from this position on. Within a loop it does nothing.
  static void ReadSoon(const std::shared_ptr<const ReadingList>& list, int64_t position);
  // Has them do these first, until they are withdrawn from the crew that it returns. Within a loop that is null.
  static Crew* Offer(Chores& chores);
  // Waits until no helper is at one.
  void WithdrawChores();

 private:
  // Where helpers find a loop. Its lowest bit says that it wants workers, and the others count its visitors.
  struct alignas(128) Board {
    std::atomic<int> state;
    std::atomic<bool> is_taken;
    Loop* loop = nullptr;
  };

  void Lead(Loop& loop, int workers, const LoopBody* first);
  void Recruit(int helpers);
  void Dismiss();
  void Help();
  // These return whether there was work.
  bool VisitBoards();
  bool DoChore();

  std::array<Board, 4> boards_;
  ReadAhead read_ahead_;
  const int threads_;
  std::atomic<int> helpers_;
  std::atomic<bool> is_dismissed_;
  std::atomic<bool> is_on_shift_;
  std::atomic<Chores*> chores_;
  std::atomic<int> at_chores_;
  std::optional<tbb::task_group> tasks_;

  static thread_local Crew* current_crew;
  static thread_local Loop* current_loop;
};

}  // namespace opexpand::inline internal
