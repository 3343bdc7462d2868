#pragma once

#include <cstdint>

#include "bindings.h"

namespace stepgraph::python {

// A number that changes whenever a dict does. Up to CPython 3.11 each dict has one. From 3.12 we
// count what a dict watcher is told. The dict must outlive this, and the GIL guards all of it.
class DictVersion {
 public:
  explicit DictVersion(nb::handle dict);
  ~DictVersion();  // NOLINT(performance-trivially-destructible): it has work from CPython 3.12.
  DictVersion(const DictVersion&) = delete;
  DictVersion& operator=(const DictVersion&) = delete;

  const std::uint64_t& now() const { return *number_; }

 private:
  nb::handle dict_;
  const std::uint64_t* number_;
};

}  // namespace stepgraph::python
