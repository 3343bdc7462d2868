#include <absl/strings/numbers.h>

#include <cstdlib>

#include "mpi_ranks.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ranks.h"

namespace stepgraph {
namespace {

// How many processes the launcher started: 1 without a launcher, and 0 if it does not say.
int LaunchedProcesses() {
  // SLURM_NTASKS is also set in a batch script, which is one process.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* text = std::getenv(name);
    if (int count = 0; text != nullptr && absl::SimpleAtoi(text, &count) && count > 0) return count;
  }
  return std::getenv("PMIX_RANK") != nullptr ? 0 : 1;
}

}  // namespace

Ranks JoinRanks(std::chrono::seconds timeout) {
  Require(timeout.count() > 0 && timeout.count() <= 1'000'000,
          "the timeout is %d s, and must be from 1 to 1,000,000", timeout.count());
  const int launched = LaunchedProcesses();
  if (launched == 1) return {};
#if STEPGRAPH_WITH_MPI
  return internal::JoinThroughMpi(launched, timeout);
#else
  Fail(
      ErrorCode::kUnavailable,
      "a launcher started this process, but stepgraph was built without MPI, so each process would "
      "train alone. Install MPI's headers, and build it again");
#endif
}

}  // namespace stepgraph
