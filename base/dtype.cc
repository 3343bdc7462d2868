#include "stepgraph/engine/dtype.h"

#include <array>

namespace stepgraph {
namespace {

struct Traits {
  std::string_view name;
  std::size_t size;
};

constexpr auto kTraits = std::to_array<Traits>({
    {"float32", 4},
    {"float64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"bool", 1},
});

}  // namespace

std::size_t SizeOf(DType dtype) { return kTraits.at(static_cast<std::size_t>(dtype)).size; }
std::string_view Name(DType dtype) { return kTraits.at(static_cast<std::size_t>(dtype)).name; }

}  // namespace stepgraph
