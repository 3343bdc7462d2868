#pragma once

/// @file
/// The parts of a key.

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>
#include <variant>

#include "stepgraph/engine/array_view.h"

namespace stepgraph {

/// A list written in the call, as {a, b}, or built beforehand, as a vector or array. It refers to
/// its elements, so use it only as a parameter.
///
/// @code
/// const std::vector<sg::Field> key = {{"batch", 128}, {"training", true}};
/// cache.Run(key, Train);
/// cache.Run({{"batch", 128}, {"training", true}}, Train);
/// @endcode
///
/// It throws nothing.
template <typename T>
class ListRef : public std::span<const T> {
 public:
  using std::span<const T>::span;
  /// From a list in braces.
  ListRef(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
};

/// One named part of a key. Calls with equal fields, in equal order, share a graph, so the key must
/// hold every host value that changes what the step queues. A field refers to its name and its
/// text, so they must outlive the call.
///
/// @code
/// cache.Run({{"batch", 128}, {"phase", "train"}, {"buffer", w}}, Train);
/// @endcode
///
/// It throws nothing.
struct Field {
  /// What a key holds of an array.
  struct Layout {
    Shape shape;        ///< As in ArrayView.
    DType dtype;        ///< As in ArrayView.
    Location location;  ///< As in ArrayView.
    /// Whether all three are equal.
    friend bool operator==(const Layout&, const Layout&) = default;
  };

  /// A whole number, a `bool` or an enum.
  template <typename T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  Field(std::string_view name, T number) : name(name), value(static_cast<std::int64_t>(number)) {}
  /// A real number. Each value gets a graph, so use a live scalar for one that keeps changing.
  Field(std::string_view name, double number) : name(name), value(number) {}
  /// A text, compared by its characters.
  Field(std::string_view name, std::string_view text) : name(name), value(text) {}
  /// Likewise.
  Field(std::string_view name, const char* text) : Field(name, std::string_view(text)) {}
  /// An address, for buffers that alternate.
  Field(std::string_view name, const void* address) : name(name), value(address) {}
  /// An array's shape, dtype and location, but not its address.
  Field(std::string_view name, const ArrayView& array)
      : name(name), value(Layout{array.shape, array.dtype, array.location}) {}

  std::string_view name;  ///< For the log and the reports.
  /// What is compared.
  std::variant<std::int64_t, double, std::string_view, const void*, Layout> value;
};

}  // namespace stepgraph
