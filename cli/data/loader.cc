#include "stepgraph/internal/cli/loader.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "stepgraph/internal/elements.h"
#include "stepgraph/ops/loss.h"

namespace stepgraph::cli {
namespace {

// For a workload that has no data.
constexpr std::int64_t kBatchesWithoutData = 100;

template <typename T>
void Convert(const Column& column, const std::byte* from, std::size_t count, T* to) {
  const DType stored = column.array.view.dtype;
  if (stored == column.dtype) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (stored == DType::kUInt8) {
    const float divisor = column.divisor;
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) {
      to[i] = static_cast<T>(static_cast<float>(from[i]) / divisor);
    }
  } else {
    for (std::size_t i = 0; i < count; ++i) {
      to[i] = static_cast<T>(stepgraph::internal::ElementAt(from, stored, i));
    }
  }
}

// Whether consecutive samples, just as they are stored, already form a batch that a step can take.
bool NeedsNoCopy(const Column& column) {
  return column.array.view.dtype == column.dtype && !column.filler && !column.spans &&
         !(column.channels_first && column.sample[-1] > 1);
}

// Copies the samples to rows of `width` elements: converted, with channels last, and padded.
template <typename T>
void Gather(const Column& column, std::span<const std::size_t> samples, std::size_t width, T* to) {
  const ArrayView& source = column.array.view;
  std::vector<T> planes(column.channels_first ? width : 0);
  for (const std::size_t sample : samples) {
    const auto [first, length] = column.Of(sample);
    const std::byte* from = static_cast<const std::byte*>(source.data) +
                            first * static_cast<std::int64_t>(SizeOf(source.dtype));
    Convert(column, from, static_cast<std::size_t>(length),
            column.channels_first ? planes.data() : to);
    if (column.channels_first) {
      const auto channels = static_cast<std::size_t>(column.sample[-1]);
      const std::size_t pixels = width / channels;
      for (std::size_t channel = 0; channel < channels; ++channel) {
        for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
          to[pixel * channels + channel] = planes[channel * pixels + pixel];
        }
      }
    }
    std::fill(to + length, to + width, static_cast<T>(column.filler.value_or(0)));
    to += width;
  }
}

}  // namespace

Loader::Loader(const Split& split, Options options)
    : split_(split),
      options_(std::move(options)),
      batches_per_epoch_(split.columns.empty()
                             ? kBatchesWithoutData
                             : (split.samples() + options_.batch - 1) / options_.batch),
      share_(1.0 / options_.ranks),
      order_(static_cast<std::size_t>(split.samples())),
      buffers_(split.columns.size()) {
  std::ranges::sort(options_.length_buckets);
}

std::vector<Input>& Loader::Load(std::int64_t number) {
  if (loaded_ == number) {
    inputs_.erase(inputs_.begin() + std::ssize(buffers_), inputs_.end());
    return inputs_;
  }
  loaded_ = -1;
  inputs_.clear();
  if (split_.columns.empty()) return inputs_;
  SetOrderOfEpoch(number / batches_per_epoch_);
  const std::int64_t first = number % batches_per_epoch_ * options_.batch;
  const auto whole_batch = std::span(order_).subspan(static_cast<std::size_t>(first),
                                                     static_cast<std::size_t>(Rows(number)));
  terms_ = LossTerms(whole_batch);
  const auto samples = Shard(whole_batch);
  const std::int64_t rows = std::ssize(samples);
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const Column& column = split_.columns[i];
    const Shape sample = column.filler ? Shape{PaddedLength(column, samples)} : column.sample;
    std::array<std::int64_t, Shape::kMaxRank + 1> dims = {rows};
    std::ranges::copy(sample.dims(), dims.begin() + 1);
    ArrayView batch{nullptr, Shape(std::span(dims).first(sample.dims().size() + 1)), column.dtype};
    if (!options_.shuffle_seed && NeedsNoCopy(column)) {
      batch.data =
          static_cast<const std::byte*>(column.array.view.data) +
          column.Of(samples.front()).first * static_cast<std::int64_t>(SizeOf(column.dtype));
      inputs_.emplace_back(column.name, batch);
      continue;
    }
    if (buffers_[i].size() < batch.bytes()) buffers_[i].resize(batch.bytes());
    const auto width = static_cast<std::size_t>(sample.elements());
    if (column.dtype == DType::kInt64) {
      Gather(column, samples, width, reinterpret_cast<std::int64_t*>(buffers_[i].data()));
    } else {
      Gather(column, samples, width, reinterpret_cast<float*>(buffers_[i].data()));
    }
    batch.data = buffers_[i].data();
    inputs_.emplace_back(column.name, batch);
  }
  loaded_ = number;
  return inputs_;
}

std::int64_t Loader::Rows(std::int64_t number) const {
  if (split_.columns.empty()) return 0;
  return std::min(options_.batch, split_.samples() - number % batches_per_epoch_ * options_.batch);
}

// Shards differ by at most one sample, and the first ranks have the larger ones.
std::span<const std::size_t> Loader::Shard(std::span<const std::size_t> batch) {
  const auto ranks = static_cast<std::size_t>(options_.ranks);
  if (ranks == 1) return batch;
  const auto of = [&](std::size_t rank) {
    const std::size_t least = batch.size() / ranks;
    const std::size_t extra = batch.size() % ranks;
    return batch.subspan(rank * least + std::min(rank, extra), least + (rank < extra ? 1 : 0));
  };
  auto shard = of(static_cast<std::size_t>(options_.rank));
  share_ = static_cast<double>(LossTerms(shard)) /
           static_cast<double>(std::max<std::int64_t>(terms_, 1));
  // A mean over no terms would be NaN, so such a rank computes another's shard, with a share of 0.
  for (std::size_t other = 0; LossTerms(shard) == 0 && other < std::min(ranks, batch.size());
       ++other)
    shard = of(other);
  return shard;
}

// How many terms the samples add to a mean loss: one each, or one for each target token.
std::int64_t Loader::LossTerms(std::span<const std::size_t> samples) const {
  const auto targets =
      std::ranges::find(split_.columns, std::optional(kIgnoredLabel), &Column::filler);
  if (targets == split_.columns.end()) return std::ssize(samples);
  const ArrayView& tokens = targets->array.view;
  std::int64_t terms = 0;
  for (const std::size_t sample : samples) {
    const auto [first, length] = targets->Of(sample);
    for (std::int64_t i = first; i < first + length; ++i) {
      const double token =
          stepgraph::internal::ElementAt(tokens.data, tokens.dtype, static_cast<std::size_t>(i));
      terms += token != kIgnoredLabel ? 1 : 0;
    }
  }
  return terms;
}

std::int64_t Loader::PaddedLength(const Column& column,
                                  std::span<const std::size_t> samples) const {
  std::int64_t longest = 0;
  for (const std::size_t sample : samples) longest = std::max(longest, column.Of(sample).length);
  const std::vector<std::int64_t>& buckets = options_.length_buckets;
  if (buckets.empty()) return longest;
  const auto bucket = std::ranges::lower_bound(buckets, longest);
  if (bucket != buckets.end()) return std::min(*bucket, column.sample[0]);
  return column.spans ? column.sample[0] : longest;
}

// Shuffles by hand: std::shuffle differs between standard libraries, and a resumed run must not.
void Loader::SetOrderOfEpoch(std::int64_t epoch) {
  if (std::exchange(ordered_epoch_, epoch) == epoch) return;
  std::iota(order_.begin(), order_.end(), 0);
  if (!options_.shuffle_seed) return;
  const std::uint64_t seed = *options_.shuffle_seed;
  const auto number = static_cast<std::uint64_t>(epoch);
  std::seed_seq seeds = {seed, seed >> 32, number, number >> 32};
  std::mt19937_64 random(seeds);
  for (std::size_t left = order_.size(); left > 1; --left) {
    std::swap(order_[left - 1], order_[random() % left]);
  }
}

}  // namespace stepgraph::cli
