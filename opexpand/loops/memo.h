// What was built for a description, kept for whoever asks for the same again.
#pragma once

#include <mutex>
#include <shared_mutex>
#include <string>
#include <type_traits>
#include <unordered_map>

#include "opexpand/ir/fork_safety.h"

namespace opexpand::inline internal {

template <class T>
  requires std::is_scalar_v<T>
void AppendToKey(std::string& key, const T& part) {
  key.append(reinterpret_cast<const char*>(&part), sizeof(T));  // NOLINT(bugprone-sizeof-expression): of a pointer too.
}

template <class List>
  requires std::is_scalar_v<typename List::value_type>
void AppendToKey(std::string& key, const List& parts) {
  AppendToKey(key, parts.size());
  key.append(reinterpret_cast<const char*>(parts.data()), parts.size() * sizeof(typename List::value_type));
}

template <class... Parts>
  requires(sizeof...(Parts) > 1)
void AppendToKey(std::string& key, const Parts&... parts) {
  (AppendToKey(key, parts), ...);
}

// For several threads. It starts anew once it is full, so a Value must own what it refers to.
template <class Value>
class Memo {
 public:
  template <class Make>
  Value Get(const std::string& key, const Make& make) {
    constexpr size_t kCapacity = 2048;
    {
      const NoFork no_fork;
      const std::shared_lock lock(mutex_);
      if (const auto known = values_.find(key); known != values_.end()) return known->second;
    }
    Value value = make();
    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    if (values_.size() == kCapacity) values_.clear();
    return values_.try_emplace(key, std::move(value)).first->second;
  }

 private:
  std::shared_mutex mutex_;
  std::unordered_map<std::string, Value> values_;
};

}  // namespace opexpand::inline internal
