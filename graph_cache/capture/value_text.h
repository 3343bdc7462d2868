#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "stepgraph/internal/node.h"

// How the audit shows what has changed.
namespace stepgraph::internal {

// "argument 3 of SgdUpdate", or "the size of a copy".
std::string ArgumentName(const Node& node, std::size_t index);
// A number or an address.
std::string ValueText(const NodeArgument& argument);
// "<<<(2, 1, 1), (256, 1, 1), 0>>>"
std::string LaunchText(const Node& node);

// The difference between two versions of memory whose layout is unknown, such as a struct.
struct ByteChanges {
  std::string offsets;  // Where they differ, and not how: "8 24".
  // "bytes 8 to 11 were 00000040, now 00004040 (as a float 2, now 3)". A reading as a number is
  // given only where it is a plausible one, so that padding stands out by having none.
  std::string text;
};
ByteChanges DescribeByteChanges(std::string_view was, std::string_view now);

}  // namespace stepgraph::internal
