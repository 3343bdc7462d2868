#include "stepgraph/internal/machine.h"

#include <absl/strings/str_format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <utility>

namespace stepgraph::internal {

std::size_t PhysicalMemoryBytes() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

std::string MemoryLimitText() {
  rlim_t bytes = RLIM_INFINITY;
  const char* whose = "this machine has";
  for (const auto& [resource, name] :
       {std::pair(RLIMIT_AS, "ulimit -v allows"), {RLIMIT_DATA, "ulimit -d allows"}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur < bytes) {
      bytes = limit.rlim_cur;
      whose = name;
    }
  }
  const auto gigabytes = [](std::size_t count) { return static_cast<double>(count) / 1e9; };
  const double machine = gigabytes(PhysicalMemoryBytes());
  if (bytes == RLIM_INFINITY) return absl::StrFormat("%s %.3g GB", whose, machine);
  // Addresses count too, so such a limit can be hit even if it is above the machine's memory.
  return absl::StrFormat("%s %.3g GB in all, on a machine with %.3g GB", whose, gigabytes(bytes),
                         machine);
}

}  // namespace stepgraph::internal
