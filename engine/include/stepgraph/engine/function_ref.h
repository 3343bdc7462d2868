#pragma once

/// @file
/// A parameter type for callables.

#include <memory>
#include <type_traits>
#include <utility>

namespace stepgraph {

/// @cond
template <typename Signature>
class FunctionRef;
/// @endcond

/// A parameter that accepts any callable without copying it or allocating. Never store one.
///
/// @code
/// const auto twice = [](sg::FunctionRef<void(int)> pass) { pass(0), pass(1); };
/// twice([&](int i) { std::cout << i << '\n'; });
/// @endcode
///
/// It throws only what the callable does.
template <typename R, typename... Args>
class FunctionRef<R(Args...)> {
 public:
  /// Refers to `callable`, which must outlive it.
  template <typename F>
    requires std::is_invocable_r_v<R, const F&, Args...>
  FunctionRef(const F& callable)
      : callable_(std::addressof(callable)), invoke_([](const void* erased, Args... args) -> R {
          return static_cast<R>((*static_cast<const F*>(erased))(std::forward<Args>(args)...));
        }) {}

  /// Calls it.
  R operator()(Args... args) const { return invoke_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  R (*invoke_)(const void*, Args...);
};

}  // namespace stepgraph
