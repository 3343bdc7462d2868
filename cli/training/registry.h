#pragma once

#include <string>
#include <vector>

#include "stepgraph/cli/workload.h"

namespace stepgraph::cli {

struct Registered {
  std::string name;
  std::string summary;
  internal::Factory factory;
};

// Sorted by name.
const std::vector<Registered>& Workloads();
// Throws unless exactly one has that name.
const Registered& FindWorkload(const std::string& name);

}  // namespace stepgraph::cli
