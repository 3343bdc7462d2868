#pragma once

/// @file
/// A step's outputs.

#include <cstddef>
#include <memory>
#include <source_location>
#include <string_view>
#include <utility>
#include <vector>

#include "stepgraph/engine/array_view.h"

namespace stepgraph {

namespace internal {
struct ResultState;
}

/// A step's outputs, on their way to the host. It stays valid for as long as it is held, even after
/// its Step is gone, and holding it never blocks the loop. Use it on the thread that uses the Step.
///
/// An output's name may be left out if there is only one.
///
/// @code
/// const sg::Result earlier = step.Run({{"lr", 0.01}});
/// step.Run({{"lr", 0.01}});  // The device has work while the host reads.
/// std::cout << earlier.Value("loss") << '\n';
/// @endcode
///
/// @throws Error kInvalidArgument unless the step has an output of that name, type and size; and
/// kCapture if it is waited for or polled while this thread records a step.
class Result {
 public:
  /// The result of no step. Reading it throws.
  Result() = default;
  /// @private
  explicit Result(std::shared_ptr<internal::ResultState> state) : state_(std::move(state)) {}

  /// Whether reading would return at once. Never waits.
  bool ready() const;
  /// Blocks until it is ready.
  void Wait(std::source_location where = std::source_location::current()) const;
  /// An output's shape, without its padding. Never waits.
  Shape shape(std::string_view name = {}) const;

  /// Waits for the step, and gives an output of one element.
  template <typename T = float>
  T Value(std::string_view name = {},
          std::source_location where = std::source_location::current()) const {
    T value{};
    Copy(name, DTypeOf<T>(), &value, 1, where);
    return value;
  }
  /// Waits for the step, and gives all elements of an output.
  template <typename T = float>
  std::vector<T> Values(std::string_view name = {},
                        std::source_location where = std::source_location::current()) const {
    std::vector<T> values(static_cast<std::size_t>(shape(name).elements()));
    Copy(name, DTypeOf<T>(), values.data(), values.size(), where);
    return values;
  }
  /// Waits likewise, and gives the output in host memory, whatever its dtype. The view is valid for
  /// as long as this Result is held.
  ArrayView View(std::string_view name = {},
                 std::source_location where = std::source_location::current()) const;

 private:
  internal::ResultState& state() const;
  void Copy(std::string_view name, DType dtype, void* to, std::size_t count,
            std::source_location where) const;

  std::shared_ptr<internal::ResultState> state_;
};

}  // namespace stepgraph
