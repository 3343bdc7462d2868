#pragma once

#include <cstdint>

#include "stepgraph/internal/policy.h"

namespace stepgraph::internal {

// When recurring audits are due. The calls that follow a capture are numbered from 1, and this
// returns the first one after `call` that is audited: 1, 2, 3, 5, 8, 14, 19, 30, 47, 76, and so on.
//
// Each interval is one to two thirds of the calls so far, so a million calls have 40 audits. Within
// that range, the audit is put where a short cycle has been seen least. Doubling would only ever
// see even calls, and so could miss for ever what a loop does on every tenth step.
//
// Under kBeforeCapture they begin at call 30. Such an audit takes the place of a replay, and is
// many times slower than an eager step; and the capture itself has just followed two.
std::uint64_t NextRecurringAudit(AuditOrder order, std::uint64_t call);

}  // namespace stepgraph::internal
