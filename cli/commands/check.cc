#include <iostream>
#include <limits>

#include "stepgraph/internal/cli/commands.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/trainer.h"

namespace stepgraph::cli {

Exit Check(const Flags& flags) {
  constexpr std::int64_t kUsualSteps = 100;
  Trainer trainer(flags, kUsualSteps);
  const std::int64_t steps = trainer.total_steps();
  Require(steps <= std::numeric_limits<int>::max(), "check cannot take %d steps", steps);
  const CheckReport report =
      trainer.step().Check(trainer.state(), static_cast<int>(steps), [&](int i) {
        ShowStatus(absl::StrFormat("checking step %d/%d", i + 1, steps));
        trainer.Run();
      });
  ShowStatus("");
  std::cout << report.ToString();
  return report.ok() ? Exit::kSuccess : Exit::kFound;
}

}  // namespace stepgraph::cli
