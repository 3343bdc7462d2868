#include "scales.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "stepgraph/internal/elements.h"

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

}  // namespace

std::vector<std::string> DoubtsAboutScales(const Dataset& dataset) {
  std::vector<std::string> doubts;
  for (std::size_t i = 0; i < dataset.train.columns.size(); ++i) {
    const Column& trained = dataset.train.columns[i];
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
