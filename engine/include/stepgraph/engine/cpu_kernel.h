#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "stepgraph/engine/live.h"

// What cpu::Launch is made of. Nothing in `internal` is API.
namespace stepgraph {

class Stream;

namespace internal {

enum class ArgumentType : std::uint8_t { kPointer, kFloat, kSigned, kUnsigned, kOpaque, kBFloat };

template <typename T>
inline constexpr bool kIsLive = false;
template <typename T>
inline constexpr bool kIsLive<Live<T>> = true;

template <typename T>
constexpr ArgumentType ArgumentTypeOf() {
  if (std::is_pointer_v<T> || kIsLive<T>) return ArgumentType::kPointer;
  if (std::is_floating_point_v<T>) return ArgumentType::kFloat;
  if (std::is_unsigned_v<T>) return ArgumentType::kUnsigned;
  if (std::is_integral_v<T> || std::is_enum_v<T>) return ArgumentType::kSigned;
  return ArgumentType::kOpaque;
}

// A function and a copy of its arguments. It is plain bytes, so queueing one allocates nothing and
// two recordings can be compared.
struct CpuKernel {
  static constexpr std::size_t kArgumentBytes = 192;

  struct Parameter {
    ArgumentType type;
    std::size_t offset;
    std::size_t size;
  };

  template <typename... Params>
  static CpuKernel Bind(const char* name, void (*function)(Params...), const Params&... args) {
    static_assert((std::is_trivially_copyable_v<Params> && ...),
                  "kernel arguments are copied as bytes: pass numbers, pointers or plain structs");
    static_assert(((alignof(Params) <= 8) && ...) && (0 + ... + Slot<Params>()) <= kArgumentBytes,
                  "kernel arguments must fit in 192 bytes, aligned to at most 8");
    CpuKernel kernel{
        name,
        reinterpret_cast<void (*)()>(function),
        [](const CpuKernel& self) { self.Call<Params...>(std::index_sequence_for<Params...>()); },
        kLayout<Params...>,
        {}};
    [[maybe_unused]] const Parameter* next = kernel.parameters.data();
    (kernel.Store(next++->offset, args), ...);
    return kernel;
  }

  const char* name;
  void (*function)();
  void (*invoke)(const CpuKernel&);
  std::span<const Parameter> parameters;
  alignas(8) std::array<std::byte, kArgumentBytes> arguments;

 private:
  template <typename T>
  void Store(std::size_t offset, const T& value) {
    new (&arguments[offset]) T(value);
  }

  template <typename T>
  const T& Load(std::size_t index) const {
    return *std::launder(reinterpret_cast<const T*>(&arguments[parameters[index].offset]));
  }

  template <typename... Params, std::size_t... I>
  void Call(std::index_sequence<I...> /*indices*/) const {
    reinterpret_cast<void (*)(Params...)>(function)(Load<Params>(I)...);
  }

  template <typename T>
  static constexpr std::size_t Slot() {
    return (sizeof(T) + 7) / 8 * 8;
  }

  template <typename... Params>
  static constexpr std::array<Parameter, sizeof...(Params)> Layout() {
    [[maybe_unused]] std::size_t end = 0;
    return {Parameter{ArgumentTypeOf<Params>(), std::exchange(end, end + Slot<Params>()),
                      sizeof(Params)}...};
  }

  template <typename... Params>
  static constexpr auto kLayout = Layout<Params...>();
};

void Enqueue(const Stream& stream, const CpuKernel& kernel);

}  // namespace internal
}  // namespace stepgraph
