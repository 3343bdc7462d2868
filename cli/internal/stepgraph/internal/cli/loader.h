#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "stepgraph/graph_cache/input.h"
#include "stepgraph/internal/cli/dataset.h"

namespace stepgraph::cli {

// Cuts a split into batches. A batch depends only on its number, so a run can start anywhere.
class Loader {
 public:
  struct Options {
    std::int64_t batch;
    // Each epoch has its own order, which follows from this; without it, the order is the file's.
    std::optional<std::uint64_t> shuffle_seed;
    // Sequences are padded to one of these, and otherwise to the longest of their batch.
    std::vector<std::int64_t> length_buckets;
    // Each batch is split among the ranks.
    int rank = 0;
    int ranks = 1;
  };

  Loader(const Split& split, Options options);

  std::int64_t batches_per_epoch() const { return batches_per_epoch_; }

  // Batch `number`, counted from 0 over all epochs. The caller may append to the list, which is
  // valid until the next call. Asking for the same batch again costs nothing.
  std::vector<Input>& Load(std::int64_t number);
  // The weight of this rank's mean loss in the mean over the whole of the batch last loaded.
  double share() const { return share_; }
  // How many terms the mean loss of that whole batch has. With none, as when all of its targets are
  // ignored, the loss is NaN and the gradients are zero.
  std::int64_t terms() const { return terms_; }
  // The samples in batch `number`, over all ranks; 0 without data.
  std::int64_t Rows(std::int64_t number) const;

 private:
  std::int64_t PaddedLength(const Column& column, std::span<const std::size_t> samples) const;
  std::span<const std::size_t> Shard(std::span<const std::size_t> batch);
  std::int64_t LossTerms(std::span<const std::size_t> samples) const;
  void SetOrderOfEpoch(std::int64_t epoch);

  const Split& split_;
  Options options_;
  std::int64_t batches_per_epoch_;
  double share_;
  std::int64_t terms_ = 1;
  std::int64_t ordered_epoch_ = -1;
  std::int64_t loaded_ = -1;
  std::vector<std::size_t> order_;
  std::vector<std::vector<std::byte>> buffers_;
  std::vector<Input> inputs_;
};

}  // namespace stepgraph::cli
