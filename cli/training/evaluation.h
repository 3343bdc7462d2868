#pragma once

#include <optional>

#include "stepgraph/internal/cli/trainer.h"

namespace stepgraph::cli {

// What Trainer::Evaluate does.
std::optional<Metrics> Evaluate(const Model& model, const Stream& stream, const Options& options,
                                const Loader::Options& loading,
                                FunctionRef<bool(std::int64_t, std::int64_t)> goes_on);

}  // namespace stepgraph::cli
