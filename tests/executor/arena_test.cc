#include "opexpand/executor/arena.h"

#include <random>

#include <gmock/gmock.h>

#include "opexpand/executor/shelves.h"

namespace opexpand {
namespace {

class Arena : public testing::Test {
 protected:
  Arena() {
    for (int time = 0; time < 300; ++time) blocks.push_back({time, time + static_cast<int>(random() % 8)});
  }

  Ints RandomBytes() {
    Ints bytes(blocks.size());
    for (int64_t& size : bytes) size = static_cast<int64_t>(1 + random() % 1000);
    return bytes;
  }

  void ExpectApartAndReused(const ArenaPlan& plan, const Ints& bytes) const {
    EXPECT_LT(plan.bytes, 2 * 8 * 1024);
    for (size_t i = 0; i < blocks.size(); ++i) {
      ASSERT_TRUE(plan.offsets[i] >= 0 && plan.offsets[i] % 64 == 0);
      ASSERT_LE(plan.offsets[i] + bytes[i], plan.bytes);
      for (size_t j = i + 1; j < blocks.size() && blocks[j].first <= blocks[i].last; ++j) {
        ASSERT_TRUE(plan.offsets[i] + bytes[i] <= plan.offsets[j] || plan.offsets[j] + bytes[j] <= plan.offsets[i]);
      }
    }
  }

  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::vector<Lifetime> blocks;
};

TEST_F(Arena, KeepsLiveBlocksApartAndReusesTheRest) {
  const Ints bytes = RandomBytes();
  ExpectApartAndReused(ArenaPlanner(blocks).Plan(bytes), bytes);
}

TEST_F(Arena, DoesSoOnShelvesForOtherSizesThanTheExample) {
  const Shelves shelves = Shelves::For(blocks, RandomBytes()).value();
  const Ints bytes = RandomBytes();
  ExpectApartAndReused(shelves.Plan(bytes), bytes);
}

TEST(Shelves, GiveBlocksThatTakeTurnsOneMiddle) {
  const Ints bytes = {1024, 512, 256, 128};
  const ArenaPlan plan = Shelves::For({{0, 1}, {1, 2}, {2, 3}, {3, 4}}, bytes).value().Plan(bytes);
  EXPECT_THAT(plan.offsets, testing::ElementsAre(0, 1024, 384, 1216));
  EXPECT_EQ(plan.bytes, 1536);
}

TEST(Shelves, AreFew) { EXPECT_FALSE(Shelves::For(std::vector<Lifetime>(100, {0, 1}), Ints(100, 64))); }

}  // namespace
}  // namespace opexpand
