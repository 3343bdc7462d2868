#include <algorithm>
#include <cmath>
#include <random>
#include <span>

#include "stepgraph/engine/error.h"
#include "stepgraph/engine/live.h"
#include "stepgraph/internal/cli/provider.h"
#include "stepgraph/internal/files.h"

namespace stepgraph::cli {
namespace {

constexpr std::int64_t kFewestSamples = 2048;

// Uses no std:: distribution, as only the engines' output is the same in every standard library.
class GeneratingProvider final : public Provider {
 public:
  GeneratingProvider(std::uint64_t seed, std::int64_t batch)
      : random_(seed),
        batch_(batch),
        batches_(std::max<std::int64_t>(2, (kFewestSamples + batch - 1) / batch)) {}

  Shape Features(const std::string& name, const Shape& generated) override {
    const std::span<float> values = Add<float>(name, generated);
    for (float& value : values) value = Unit();
    if (features_.empty()) features_ = values;
    return generated;
  }

  Shape Images(const std::string& name, const Shape& generated) override {
    return Features(name, generated);
  }

  // To make the labels learnable, each class mixes a pattern of its own into the features.
  void Labels(const std::string& name, std::int64_t classes) override {
    dataset.labels = name;
    const std::span<std::int64_t> labels = Add<std::int64_t>(name, {});
    const std::size_t width = features_.size() / labels.size();
    for (std::size_t i = 0; i < labels.size(); ++i) {
      const std::uint64_t label = random_() % static_cast<std::uint64_t>(classes);
      labels[i] = static_cast<std::int64_t>(label);
      std::minstd_rand pattern(static_cast<std::uint32_t>(label + 1));
      pattern.discard(2);
      for (float& value : features_.subspan(i * width, width)) {
        value = 0.8F * value + (pattern() % 2 == 0 ? 0.2F : 0);
      }
    }
  }

  // To make the targets learnable, each pulls its sample's features towards its own level.
  void Targets(const std::string& name, double least, double most) override {
    const std::span<float> targets = Add<float>(name, {});
    const std::size_t width = features_.size() / targets.size();
    double low = std::clamp(0.0, least, most);
    double high = std::clamp(1.0, least, most);
    if (low == high) {  // The range lies beside 0 to 1, so take its nearer end.
      const double reach = std::max(1.0, std::abs(low));
      low = std::max(least, low - reach);
      high = std::min(most, high + reach);
    }
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const float level = Unit();
      targets[i] = static_cast<float>(low + (high - low) * level);
      for (float& value : features_.subspan(i * width, width)) value = (value + level) / 2;
    }
  }

  // Each sequence counts up by a step of its own.
  void Tokens(const std::string& inputs, const std::string& targets, std::int64_t vocabulary,
              std::int64_t context) override {
    const std::span<std::int64_t> now = Add<std::int64_t>(inputs, {context});
    const std::span<std::int64_t> next = Add<std::int64_t>(targets, {context});
    const auto below = [&](std::int64_t limit) {
      return static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(limit));
    };
    std::int64_t step = 0;
    for (std::size_t i = 0; i < now.size(); ++i) {
      const bool starts = i % static_cast<std::size_t>(context) == 0;
      if (starts) step = 1 + below(3);
      now[i] = starts ? below(vocabulary) : next[i - 1];
      next[i] = (now[i] + step) % vocabulary;
    }
  }

 private:
  float Unit() { return UnitInterval(static_cast<std::uint32_t>(random_())); }

  // Adds a column to both splits, and returns all of its values, the training samples' first.
  template <typename T>
  std::span<T> Add(const std::string& name, const Shape& sample) {
    const std::int64_t train = batches_ * batch_;
    const std::int64_t test = (batches_ + 3) / 4 * batch_;
    const ArrayView all{nullptr, {train + test, sample.elements()}, DTypeOf<T>()};
    std::shared_ptr<std::byte> owner;
    try {
      owner =
          stepgraph::internal::AllocateForFile(all.bytes(), "out of memory: the generated data");
    } catch (const Error& error) {
      throw Error(ErrorCode::kOutOfMemory, error.what());  // No file is to blame.
    }
    T* data = reinterpret_cast<T*>(owner.get());
    dataset.train.columns.push_back(
        {name, {HostArray(data, all.shape.With(0, train)), owner}, sample, all.dtype});
    dataset.test.columns.push_back(
        {name,
         {HostArray(data + train * sample.elements(), all.shape.With(0, test)), owner},
         sample,
         all.dtype});
    return {data, static_cast<std::size_t>(all.shape.elements())};
  }

  std::mt19937_64 random_;
  std::int64_t batch_;
  std::int64_t batches_;
  std::span<float> features_;  // The first column of features that was asked for.
};

}  // namespace

std::unique_ptr<Provider> Provider::Generating(std::uint64_t seed, std::int64_t batch) {
  return std::make_unique<GeneratingProvider>(seed, batch);
}

}  // namespace stepgraph::cli
