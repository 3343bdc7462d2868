#pragma once

/// @file
/// Joining the processes of a data-parallel run. Link `stepgraph-ranks`.

#include <chrono>

#include "stepgraph/engine/ranks.h"

namespace stepgraph {

/// The processes that mpirun or srun started with this one. Without a launcher, or with one
/// process, it starts neither MPI nor NCCL. Call it once, on every rank, and let the result go on
/// every rank before main returns.
///
/// A rank that waits longer than `timeout` for the others, on its host or its device, prints that
/// and ends all ranks with status 3. Throws kUnavailable if there are several processes and no MPI.
Ranks JoinRanks(std::chrono::seconds timeout = std::chrono::seconds(300));

}  // namespace stepgraph
