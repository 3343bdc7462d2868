#include "registry.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "stepgraph/internal/require.h"

namespace stepgraph::cli {
namespace {

std::vector<Registered>& Registry() {
  static std::vector<Registered> registry;
  return registry;
}

}  // namespace

void internal::AddWorkload(const char* name, const char* summary, Factory factory) noexcept {
  Registry().push_back({name, summary, factory});
  std::ranges::sort(Registry(), {}, &Registered::name);
}

const std::vector<Registered>& Workloads() { return Registry(); }

const Registered& FindWorkload(const std::string& name) {
  const auto matches = std::ranges::equal_range(Registry(), name, {}, &Registered::name);
  Require(matches.size() <= 1, "this program registers two workloads named %s", name);
  Require(!matches.empty(), "there is no workload \"%s\"; this program has %s", name,
          Registry().empty()
              ? "none"
              : absl::StrJoin(Registry(), ", ", [](std::string* out, const Registered& entry) {
                  *out += entry.name;
                }));
  return matches.front();
}

}  // namespace stepgraph::cli
