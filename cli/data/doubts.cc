#include "doubts.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "stepgraph/internal/elements.h"
#include "stepgraph/ops/loss.h"

namespace stepgraph::cli {
namespace {

// Standardised pixels are about twice as large as those from 0 to 1, and raw ones 255 times.
constexpr double kOtherScale = 10;

double ValueAt(const Column& column, std::int64_t i) {
  const ArrayView& view = column.array.view;
  return stepgraph::internal::ElementAt(view.data, view.dtype, static_cast<std::size_t>(i));
}

// The root mean square that the step sees, over about a thousand samples.
double TypicalSize(const Column& column) {
  double squares = 0;
  double count = 0;
  for (std::int64_t sample = 0; sample < column.samples(); sample += 1 + column.samples() / 1000) {
    const auto [first, length] = column.Of(static_cast<std::size_t>(sample));
    for (std::int64_t i = first; i < first + length; ++i)
      squares += std::pow(ValueAt(column, i), 2);
    count += static_cast<double>(length);
  }
  return std::sqrt(squares / count) / column.divisor;
}

std::string DoubtAboutValues(const Column& column) {
  const ArrayView& view = column.array.view;
  if (view.dtype == DType::kUInt8) {
    const std::span bytes(static_cast<const std::uint8_t*>(view.data), view.bytes());
    if (std::ranges::any_of(bytes, [](int byte) { return byte > 1; })) return "";
    return absl::StrFormat(
        "\"%s\" holds only 0 and 1, and as uint8 it is divided by 255, like pixels. To keep the "
        "ones, store it as bool or float",
        column.stored);
  }
  if (!stepgraph::internal::IsFloating(view.dtype)) return "";
  for (std::int64_t i = 0; i < view.shape.elements(); ++i) {
    if (std::isfinite(static_cast<float>(ValueAt(column, i)))) continue;
    return absl::StrFormat("sample %d of \"%s\" is not finite", i / column.Of(0).length,
                           column.stored);
  }
  return "";
}

std::string DoubtAboutScale(const Column& trained, const Column& held_out) {
  const double ours = TypicalSize(trained);
  const double theirs = TypicalSize(held_out);
  if (!(std::max(ours, theirs) > kOtherScale * std::min(ours, theirs))) return "";
  return absl::StrFormat(
      "\"%s\" and \"%s\" are on different scales: a typical value is %.3g in one and %.3g in the "
      "other%s",
      trained.stored, held_out.stored, ours, theirs,
      trained.divisor != held_out.divisor ? ". Only uint8 is divided by 255, so give both one dtype"
                                          : "");
}

// Whether, in the first samples, each target is the input that lies so far on.
bool TargetsAreAhead(const Column& inputs, const Column& targets, std::int64_t by) {
  std::int64_t compared = 0;
  for (std::int64_t sample = 0; sample < std::min<std::int64_t>(inputs.samples(), 100); ++sample) {
    const Column::Span from = inputs.Of(static_cast<std::size_t>(sample));
    const Column::Span to = targets.Of(static_cast<std::size_t>(sample));
    for (std::int64_t i = 0; i + by < from.length; ++i) {
      const double target = ValueAt(targets, to.first + i);
      if (target == kIgnoredLabel) continue;
      if (target != ValueAt(inputs, from.first + i + by)) return false;
      ++compared;
    }
  }
  return compared >= 8;
}

std::string DoubtAboutShift(const Column& inputs, const Column& targets) {
  const bool unshifted = TargetsAreAhead(inputs, targets, 0);
  if (TargetsAreAhead(inputs, targets, 1) || !(unshifted || TargetsAreAhead(inputs, targets, 2))) {
    return "";
  }
  return absl::StrFormat(
      "each target in \"%s\" is %s, and not the next one. Only arrays named input_ids and labels "
      "are "
      "shifted by one",
      targets.stored, unshifted ? "its own token" : "the token after the next");
}

}  // namespace

std::vector<std::string> DoubtsAbout(const Dataset& dataset) {
  std::vector<std::string> doubts;
  for (std::size_t i = 0; i < dataset.train.columns.size(); ++i) {
    const Column& trained = dataset.train.columns[i];
    if (trained.filler == kIgnoredLabel) {
      doubts.push_back(DoubtAboutShift(dataset.train.columns[i - 1], trained));
    }
    if (!trained.is_features) continue;
    doubts.push_back(DoubtAboutValues(trained));
    for (const Split* split : {&dataset.validation, &dataset.test}) {
      if (split->samples() == 0) continue;
      doubts.push_back(DoubtAboutValues(split->columns[i]));
      doubts.push_back(DoubtAboutScale(trained, split->columns[i]));
    }
  }
  std::erase(doubts, "");
  return doubts;
}

}  // namespace stepgraph::cli
