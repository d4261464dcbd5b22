// Random choices, with the numbers that break programs among them. libFuzzer mutates on one thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace opexpand::fuzz {

void SeedDice(unsigned seed);

int Below(size_t count);
inline bool OneIn(size_t count) { return Below(count) == 0; }

template <class List>
auto Pick(List& list) -> decltype(list[0]) {
  return list[Below(list.size())];
}

// Changes, adds or drops an item, or changes them all.
template <class List, class Draw>
void ChangeList(List& list, const Draw& draw) {
  if (list.empty() || OneIn(6)) {
    list.Add(draw());
  } else if (OneIn(6)) {
    list.erase(list.begin() + Below(list.size()));
  } else if (OneIn(5)) {
    std::ranges::fill(list, draw());
  } else {
    Pick(list) = draw();
  }
}

int64_t AnyInt();
int64_t AnySize();
float AnyFloat();
int AnyDType();
std::string AnyWord(std::string old);
std::string NewName();

}  // namespace opexpand::fuzz
