#pragma once

#include <cstdint>

namespace stepgraph::internal {

// When recurring audits are due. The calls that follow a capture are numbered from 1, and this
// returns the first one after `call` that is audited: 1, 2, 3, 5, 8, 14, 19, 30, 47, 76, and so on.
//
// Each interval is one to two thirds of the calls so far, so a million calls have 40 audits. Within
// that range, the audit is put where a short cycle has been seen least. Doubling would only ever
// see even calls, and so could miss for ever what a loop does on every tenth step.
std::uint64_t NextRecurringAudit(std::uint64_t call);

}  // namespace stepgraph::internal
