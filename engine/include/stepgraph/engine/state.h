#pragma once

/// @file
/// A list of the memory that training changes.

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "stepgraph/engine/array_view.h"

namespace stepgraph {

/// One entry of a State.
///
/// @code
/// const sg::State state = parameters.state();
/// for (const sg::NamedArray& entry : state.arrays()) std::cout << entry.name << '\n';
/// @endcode
///
/// It throws nothing.
struct NamedArray {
  std::string name;  ///< What reports and files call it.
  ArrayView array;   ///< Its memory.
};

/// Everything that a step changes and a later step reads: weights, moments, counters. With it a
/// step can be undone, which capturing ahead of time and the replay check need. It owns nothing.
///
/// @code
/// int updates = 0;
/// sg::State state;
/// state.Add("weights", w, 1000).AddHost("updates", updates);
/// @endcode
///
/// It throws nothing itself. Prepare and Check refuse an entry that is null.
class State {
 public:
  /// `count` elements of device memory. Those of a type without a dtype are compared as bytes.
  template <typename T>
  State& Add(std::string name, T* device, std::size_t count) {
    if constexpr (internal::HasDType<T>) {
      return Add(std::move(name), DeviceArray(device, {static_cast<std::int64_t>(count)}));
    } else {
      return Add(std::move(name), reinterpret_cast<std::uint8_t*>(device), count * sizeof(T));
    }
  }

  /// A host variable, such as a step count or a pointer that is swapped. It is restored, but never
  /// compared: a replay runs no host code.
  template <typename T>
    requires std::is_trivially_copyable_v<T> && (!std::is_const_v<T>)
  State& AddHost(std::string name, T& variable) {
    return Add(std::move(name), HostArray(reinterpret_cast<std::uint8_t*>(&variable),
                                          {static_cast<std::int64_t>(sizeof variable)}));
  }

  /// Any array, which must be writable.
  State& Add(std::string name, const ArrayView& array) {
    arrays_.push_back({std::move(name), array});
    return *this;
  }

  /// All entries of another State.
  State& Add(const State& more) {
    for (const NamedArray& entry : std::vector(more.arrays_)) arrays_.push_back(entry);
    return *this;
  }

  /// The entries, in the order that they were added.
  const std::vector<NamedArray>& arrays() const { return arrays_; }

 private:
  std::vector<NamedArray> arrays_;
};

}  // namespace stepgraph
