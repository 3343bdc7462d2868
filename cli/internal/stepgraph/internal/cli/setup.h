#pragma once

#include <map>
#include <memory>
#include <string>

#include "stepgraph/cli/workload.h"
#include "stepgraph/internal/cli/flags.h"
#include "stepgraph/internal/cli/provider.h"

namespace stepgraph::cli {

struct internal::SetupState {
  Parameters parameters;
  std::unique_ptr<Provider> provider;
  std::map<std::string, std::string> given;     // By --set.
  std::map<std::string, std::string> settings;  // Each option that the workload asked for.
};

// A workload, built from the flags, with its data and its initial weights.
struct Model {
  Model(const Flags& flags, Device device);

  const Dataset& dataset() const { return setup.provider->dataset; }

  internal::SetupState setup;
  std::unique_ptr<Workload> workload;
};

}  // namespace stepgraph::cli
