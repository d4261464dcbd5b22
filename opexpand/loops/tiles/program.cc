#include "opexpand/loops/tiles/program.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>
#include <utility>

#include "opexpand/loops/layout.h"

namespace opexpand::tiles {
namespace {

// A tensor of this size is not in the L1 cache.
constexpr int64_t kPrefetchedBytes = int64_t{64} << 10;

// The op that gives the same result with its two operands exchanged.
LaneOp Mirrored(LaneOp op) {
  op.mirrored = PrimitiveOf(op.primitive).Has(Primitive::kOrdered);
  return op;
}

bool CanMirror(LaneOp op) {
  return op.primitive != RegionOp::kWhere && op != LaneOp::kDivByReciprocal && op != LaneOp::kAtLeast &&
         op != LaneOp::kAtMost && op != LaneOp::kRaiseTo;
}

bool Widens(LaneOp op) { return op.kind >= LaneOp::kLoadFloat16 && op.kind <= LaneOp::kLoadUInt8; }
bool Stores(LaneOp op) { return op.kind >= LaneOp::kStore && op.kind <= LaneOp::kStoreByte; }

// Work runs in rounds, and within a round by extent and kind. So what a chain needs from smaller extents comes before
// it, and all of a round's lanes of one extent make one chain. A turn is a position in that order.
constexpr int kKinds = Work::kScatter + 1;
constexpr int kTurnsPerRound = (kFull + 1) * kKinds;
int TurnInRound(const Work& work) { return work.extent * kKinds + work.kind; }
int Gap(const Work& operand) { return operand.reduces ? 1 : 0; }

// Each needed work's turn, and -1 for the rest: goals and reductions as early as possible, all else as late.
std::vector<int> AssignTurns(const std::vector<Work>& all, const std::vector<int>& goals) {
  std::vector<int> turns(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].kind == Work::kAtHome) continue;
    int earliest = 0;
    for (const int operand : all[i].operands) earliest = std::max(earliest, turns[operand] + Gap(all[operand]));
    turns[i] = earliest + (TurnInRound(all[i]) - earliest % kTurnsPerRound + kTurnsPerRound) % kTurnsPerRound;
  }
  constexpr int kNever = std::numeric_limits<int>::max();
  std::vector<int> latest(all.size(), kNever);
  for (const int goal : goals) latest[goal] = turns[goal];
  for (size_t i = all.size(); i-- > 0;) {
    if (latest[i] == kNever || all[i].kind == Work::kAtHome) {
      turns[i] = -1;
      continue;
    }
    if (!all[i].reduces) turns[i] += (latest[i] - turns[i]) / kTurnsPerRound * kTurnsPerRound;
    for (const int operand : all[i].operands) latest[operand] = std::min(latest[operand], turns[i] - Gap(all[operand]));
  }
  return turns;
}

// A step of a chain, before its values have places.
struct Draft {
  LaneOp op;
  std::vector<int> reads;  // From memory.
  int result = -1;
};

class Scheduler {
 public:
  Scheduler(WorkGraph graph, Tiling tiling)
      : work_(std::move(graph.work)), program_{.tiling = std::move(tiling), .homes = std::move(graph.homes)} {
    for (const std::vector<int>& goals : graph.goals) AddPass(goals);
    AddSlides();
  }

  Program Finish() && { return std::move(program_); }

 private:
  // Slots are reused by this, and not by their bytes, so that tiles of all sizes have the same places and machine code.
  struct Room {
    Extent extent = kOne;
    size_t width = 0;       // Of an element; 0 if it is not to be reused.
    bool is_block = false;  // It holds one block of a chain, not the tile.
    auto operator<=>(const Room&) const = default;
  };
  static constexpr Room kBlock = {kOne, kBlockBytes, true};
  static constexpr Room kPartialResult = {kOne, 2 * kCacheLine, false};

  struct Slot : Room {
    int place = -1;
  };

  const Tiling& tiling() const { return program_.tiling; }

  void AddPass(const std::vector<int>& goals) {
    const std::vector<int> turns = AssignTurns(work_, goals);
    // An instruction is a turn's lanes, or any other one work.
    std::map<std::pair<int, int>, std::vector<int>> groups;
    for (int i = 0; i < std::ssize(work_); ++i) {
      if (turns[i] >= 0) groups[{turns[i], work_[i].kind == Work::kLanes ? 0 : i}].push_back(i);
    }
    slots_.assign(work_.size(), {});
    last_reader_.assign(work_.size(), -1);
    int index = 0;
    for (const auto& [key, group] : groups) {
      for (const int i : group) {
        for (const int operand : work_[i].operands) last_reader_[operand] = index;
      }
      ++index;
    }

    std::vector<Instruction>& pass = program_.passes.emplace_back();
    for (const auto& [key, group] : groups) {
      const Work& first = work_[group[0]];
      current_ = static_cast<int>(pass.size());
      Instruction& instruction = pass.emplace_back(first.extent);
      if (first.kind == Work::kLanes) {
        instruction.action = MakeChain(group);
      } else if (first.kind == Work::kLoop) {
        instruction.action = MakeLoopCall(group[0]);
      } else {
        instruction.action = MakeMove(group[0]);
      }
      for (const int i : group) {
        for (const int operand : work_[i].operands) {
          if (last_reader_[operand] == current_) Release(slots_[operand]);
        }
      }
    }
    AddPrefetches(pass);
  }

  void AddSlides() {
    program_.sliding_axis = tiling().LastCutAxis();
    for (int i = 0; i < std::ssize(program_.homes); ++i) {
      const Home& home = program_.homes[i];
      if (home.kind != Home::kInput && home.kind != Home::kOutput) continue;
      program_.slides.emplace_back(i, tiling().StepToNextTile(home.view.strides) * static_cast<int64_t>(home.width));
    }
  }

  int NewPlace(int64_t bytes) {
    program_.workspace_offsets.push_back(program_.workspace_bytes);
    program_.workspace_bytes += bytes;
    return static_cast<int>(program_.homes.size() + program_.workspace_offsets.size()) - 1;
  }
  // A block's slot never becomes a tile's, since the chain that released it uses it again for its next block.
  Slot Acquire(Room room) {
    const auto found = free_.find(room);
    return {room, found == free_.end() ? NewPlace(BytesOf(room)) : free_.extract(found).mapped()};
  }
  void Release(Slot& slot) {
    if (slot.width > 0) free_.emplace(Room{slot.extent, std::exchange(slot.width, 0), slot.is_block}, slot.place);
  }
  int64_t BytesOf(Room room) const { return RoundUp(tiling().ElementsOf(room.extent) * room.width, kCacheLine); }
  static Room RoomOf(const Work& work) { return {work.result_extent(), work.width}; }
  void Allocate(int index, bool is_block = false) {
    if (work_[index].home >= 0) return;
    slots_[index] = Acquire(is_block ? kBlock : RoomOf(work_[index]));
  }

  // A value as an instruction of this extent sees it. One over kRows alone runs along the rows as if they were columns.
  Operand Refer(int index, Extent extent) const {
    const Work& work = work_[index];
    if (slots_[index].is_block) return {.place = slots_[index].place, .is_block = true};
    const Extent own = work.result_extent();
    Operand operand = {.place = work.home >= 0 ? work.home : slots_[index].place};
    const bool is_splat = extent != kOne && (own & (extent == kRows ? kRows : kColumns)) == 0;
    operand.column_mask = is_splat ? 0 : -1;
    if (own == kRows) operand.row_bytes = work.width;
    if (own == kFull) {
      operand.row_bytes =
          work.width * (work.home >= 0 ? *tiling().DirectRowStride(program_.homes[work.home].view.strides)
                                       : tiling().ElementsOf(kColumns));
    }
    return operand;
  }

  LoopCall MakeLoopCall(int index) {
    const Work& work = work_[index];
    Allocate(index);
    LoopCall call = {.loop = work.loop, .out = Refer(index, work.extent)};
    for (const int operand : work.operands) call.in.push_back(Refer(operand, work.extent));
    return call;
  }

  Move MakeMove(int index) {
    const Work& work = work_[index];
    const AxisInts& strides = program_.homes[work.strided].view.strides;
    Move move = {.gathers = work.kind == Work::kGather, .strided = work.strided, .offsets = {0}};
    if (move.gathers && work.home < 0 && tiling().RepeatsInNextTile(strides)) {
      move.memo = NewPlace(0);
      slots_[index].place = NewPlace(BytesOf(RoomOf(work)));
    } else if (move.gathers) {
      Allocate(index);
    }
    move.dense = Refer(move.gathers ? index : work.operands[0], work.extent).place;

    Tiling::Axes axes = tiling().AxesOf(work.extent);
    if (axes.empty()) return move;
    move.run_axis = axes.back();
    axes.pop_back();
    for (size_t i = axes.size(); i-- > 0;) {
      move.cut_axis = axes[i];
      move.runs_per_index = std::ssize(move.offsets);
      const int64_t bytes = strides[move.cut_axis] * static_cast<int64_t>(work.width);
      move.offsets.resize(move.runs_per_index * tiling().tile[move.cut_axis]);
      for (int64_t run = move.runs_per_index; run < std::ssize(move.offsets); ++run) {
        move.offsets[run] = move.offsets[run - move.runs_per_index] + bytes;
      }
    }
    return move;
  }

  // Orders each step's operands so that the one in the registers, if any, comes first.
  std::vector<Draft> DraftChain(const std::vector<int>& group) const {
    std::vector<Draft> drafts;
    int held = -1;
    for (const int index : group) {
      Draft draft = {work_[index].op, work_[index].operands, index};
      std::vector<int>& reads = draft.reads;
      if (!Widens(draft.op)) {
        if (draft.op == LaneOp::kMulAdd && reads[2] == held) {
          draft.op = LaneOp::kAddMul;
          std::swap(reads[0], reads[2]);
        } else if (reads.size() > 1 && reads[1] == held && CanMirror(draft.op)) {
          draft.op = Mirrored(draft.op);
          std::swap(reads[0], reads[1]);
        }
        if (reads[0] != held) drafts.push_back({LaneOp::kLoad, {reads[0]}});
        held = reads[0];
        reads.erase(reads.begin());
      }
      if (!Stores(draft.op) && !work_[index].reduces) held = index;
      drafts.push_back(std::move(draft));
    }
    return drafts;
  }

  Chain MakeChain(const std::vector<int>& group) {
    const Extent extent = work_[group[0]].extent;
    const std::vector<Draft> drafts = DraftChain(group);
    std::map<int, int> reads_left;
    for (const Draft& draft : drafts) {
      for (const int read : draft.reads) ++reads_left[read];
    }

    Chain chain;
    std::vector<Slot> borrowed = {Acquire(kBlock)};
    chain.spare = {.place = borrowed[0].place, .is_block = true};

    for (const Draft& draft : drafts) {
      ChainStep step = {.op = draft.op};
      for (size_t i = 0; i < draft.reads.size(); ++i) {
        const int read = draft.reads[i];
        (i == 0 ? step.a : step.b) = Refer(read, extent);
        if (--reads_left[read] == 0 && slots_[read].is_block) Release(slots_[read]);
      }
      if (&draft == drafts.data() && draft.op == LaneOp::kLoad && !step.a.is_splat()) {
        chain.source = step.a;
        continue;
      }

      const int result = draft.result;
      const bool stays_here = result >= 0 && last_reader_[result] <= current_;
      if (result >= 0 && work_[result].reduces) {
        Allocate(result);
        step.a = {.place = borrowed.emplace_back(Acquire(kPartialResult)).place};
        chain.reductions.push_back({draft.op != LaneOp::kMaximum, step.a, Refer(result, extent)});
      } else if (Stores(draft.op)) {
        Allocate(result, stays_here);
        step.a = Refer(result, extent);
        step.streams = IsStreamed(work_[result]);
        program_.streams |= step.streams;
      } else if (result >= 0 && (!stays_here || reads_left.contains(result))) {
        chain.steps.push_back(step);
        Allocate(result, stays_here);
        step = {.op = LaneOp::kStore, .a = Refer(result, extent)};
      }
      chain.steps.push_back(step);
    }
    LinkSteps(chain);
    for (Slot& slot : borrowed) Release(slot);
    return chain;
  }

  // Chains that work from the cache leave the memory bus idle. So the longest of them fetches the next tile's inputs,
  // and this tile's outputs.
  void AddPrefetches(std::vector<Instruction>& pass) const {
    const Extent whole = tiling().AxesOf(kRows).empty() ? kColumns : kFull;
    std::vector<Chain*> chains;
    for (Instruction& instruction : pass) {
      Chain* const chain = std::get_if<Chain>(&instruction.action);
      if (chain != nullptr && instruction.extent == whole) chains.push_back(chain);
    }
    if (chains.size() < 2) return;
    for (int i = 0; i < std::ssize(work_); ++i) {
      const Work& work = work_[i];
      if (work.home < 0 || work.result_extent() != whole || work.width != sizeof(float) || IsStreamed(work)) continue;
      const Home& home = program_.homes[work.home];
      if (tiling().BytesOf(home.view.strides, home.width) < kPrefetchedBytes) continue;
      const bool is_input = home.kind == Home::kInput;
      const auto others = std::span(chains).subspan(is_input ? 1 : 0, chains.size() - 1);
      Chain& longest = **std::ranges::max_element(others, {}, [](const Chain* chain) { return chain->steps.size(); });
      const int64_t ahead = is_input ? tiling().StepToNextTile(home.view.strides) * int64_t{sizeof(float)} : 0;
      if (longest.prefetches.size() < kMaxPrefetches) longest.prefetches.push_back({Refer(i, whole), ahead});
    }
  }

  bool IsStreamed(const Work& store) const {
    return Stores(store.op) && store.home >= 0 &&
           tiling().Streams(program_.homes[store.home].view.strides, store.width);
  }

  const std::vector<Work> work_;
  Program program_;
  std::multimap<Room, int> free_;  // Places.
  // For the pass at hand.
  std::vector<Slot> slots_;
  std::vector<int> last_reader_;  // An instruction.
  int current_ = 0;
};

}  // namespace

Program Schedule(WorkGraph graph, Tiling tiling) { return Scheduler(std::move(graph), std::move(tiling)).Finish(); }

}  // namespace opexpand::tiles
