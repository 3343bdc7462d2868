#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "stepgraph/internal/cli/dataset.h"

namespace stepgraph::cli {

// Builds the dataset that a workload asks for. See Setup for what each call means.
class Provider {
 public:
  static std::unique_ptr<Provider> FromFile(const std::string& path, const std::string& channels,
                                            const NameMap& names = {});
  // Makes random samples, with a pattern that a model can learn, in a whole number of batches.
  static std::unique_ptr<Provider> Generating(std::uint64_t seed, std::int64_t batch);

  virtual ~Provider() = default;

  virtual Shape Features(const std::string& name, const Shape& generated) = 0;
  virtual Shape Images(const std::string& name, const Shape& generated) = 0;
  virtual void Labels(const std::string& name, std::int64_t classes) = 0;
  virtual void Targets(const std::string& name, double least, double most) = 0;
  virtual void Tokens(const std::string& inputs, const std::string& targets,
                      std::int64_t vocabulary, std::int64_t context) = 0;
  // After the workload's last request: warns of data that is left out or looks wrong.
  virtual void Finish() {}

  Dataset dataset;
};

}  // namespace stepgraph::cli
