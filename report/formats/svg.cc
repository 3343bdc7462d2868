#include "svg.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "stepgraph/internal/text.h"

namespace stepgraph::internal {
namespace {

// Maps values to pixels.
class Axis {
 public:
  Axis(double from, double to, bool logarithmic)
      : from_(from), to_(to), logarithmic_(logarithmic) {}

  bool Shows(double value) const { return std::isfinite(Scaled(value)) && std::abs(value) < 1e100; }
  void Include(double value) {
    if (!Shows(value)) return;
    least_ = std::min(least_, Scaled(value));
    most_ = std::max(most_, Scaled(value));
  }
  // Leaves room at the ends, and shows a narrow range of times as the flat line that it is.
  void Pad() {
    const double pad =
        std::max(0.06 * (most_ - least_), logarithmic_ ? (1 - (most_ - least_)) / 2 : 0);
    least_ -= pad;
    most_ += pad;
  }
  bool empty() const { return least_ > most_; }
  double operator()(double value) const {
    return std::lerp(
        from_, to_,
        most_ > least_ ? std::clamp((Scaled(value) - least_) / (most_ - least_), 0.0, 1.0) : 0.5);
  }

  // Round values within the range.
  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    if (!(most_ > least_)) return ticks;
    if (logarithmic_) {
      for (auto power = static_cast<int>(std::floor(least_)); power <= most_; ++power) {
        for (const double digit : {1, 2, 5}) {
          const double tick = digit * std::pow(10, power);
          if (Scaled(tick) >= least_ && Scaled(tick) <= most_ &&
              (digit == 1 || most_ - least_ < 2.2)) {
            ticks.push_back(tick);
          }
        }
      }
      return ticks;
    }
    const double unit = std::pow(10, std::floor(std::log10((most_ - least_) / 2.5)));
    const double span = (most_ - least_) / unit;
    const double step = unit * (span > 14 ? 5 : (span > 7 ? 2 : 1));
    for (int i = 0; i < 10 && (std::ceil(least_ / step) + i) * step <= most_; ++i) {
      ticks.push_back((std::ceil(least_ / step) + i) * step);
    }
    return ticks;
  }

 private:
  double Scaled(double value) const { return logarithmic_ ? std::log10(value) : value; }

  double from_, to_;
  bool logarithmic_;
  double least_ = INFINITY;
  double most_ = -HUGE_VAL;
};

std::string Label(double x, double y, const char* anchor, std::string_view text) {
  return absl::StrFormat(R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor,
                         EscapeHtml(text));
}

std::string Line(const char* style, double x1, double y1, double x2, double y2) {
  return absl::StrFormat(R"(<line class="%s" x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f"/>)", style, x1,
                         y1, x2, y2);
}

std::string Legend(std::string_view kind, std::string_view name) {
  return absl::StrFormat(R"(<span class="key"><i class="%s"></i>%s</span>)", EscapeHtml(kind),
                         EscapeHtml(name));
}

}  // namespace

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      Printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string LineChart(const std::string& title, const std::string& x_name,
                      const std::vector<Series>& series, bool sweep) {
  constexpr std::array kKinds = {"execute", "capture", "feed", "dispatch"};
  const double width = sweep ? 460 : 960;
  Axis x(64, width - 12, sweep);
  Axis y(200, 8, sweep);
  for (const Series& one : series) {
    for (const Series::Point& point : one.points) {
      x.Include(point.x);
      for (const double value : {point.y, point.low, point.high}) y.Include(value);
    }
  }
  if (x.empty() || y.empty()) return "";
  if (sweep) x.Pad();
  y.Pad();
  std::string svg;
  for (const double tick : y.Ticks()) {
    svg +=
        Line("grid", 64, y(tick), width - 12, y(tick)) +
        Label(58, y(tick) + 4, "end", sweep ? DurationText(tick) : absl::StrFormat("%.4g", tick));
  }
  for (const double tick : x.Ticks()) {
    svg += Label(x(tick), 216, "middle", absl::StrFormat("%.9g", tick));
  }
  svg += Line("axis", 64, 200, width - 12, 200) + Label((width + 52) / 2, 234, "middle", x_name);
  std::string legend;
  for (std::size_t i = 0; i < series.size(); ++i) {
    const char* kind = kKinds.at(i % kKinds.size());
    std::string path;
    std::string marks;
    for (const auto& [at, value, low, high] : series[i].points) {
      if (!x.Shows(at) || !y.Shows(value)) continue;
      absl::StrAppendFormat(&path, "%.1f,%.1f ", x(at), y(value));
      if (sweep) {
        absl::StrAppendFormat(
            &marks, R"(<circle cx="%.1f" cy="%.1f" r="3"><title>%.9g: %s</title></circle>)", x(at),
            y(value), at, DurationText(value));
      }
      if (!y.Shows(low) || !y.Shows(high)) continue;
      marks += Line("bar", x(at), y(low), x(at), y(high));
      for (const double end : {low, high}) {
        marks += Line("bar", x(at) - 4, y(end), x(at) + 4, y(end));
      }
    }
    absl::StrAppendFormat(&svg, R"(<g class="%s"><polyline points="%s"/>%s</g>)", kind, path,
                          marks);
    if (series.size() > 1 && !path.empty()) legend += Legend(kind, series[i].name);
  }
  return absl::StrFormat(
      R"(<figure><figcaption><b>%s</b>%s</figcaption><svg role="img" viewBox="0 0 %.0f 240">%s</svg></figure>)",
      EscapeHtml(title), legend, width, svg);
}

std::string BarChart(const std::vector<Lane>& lanes) {
  Axis x(64, 930, false);
  for (const Lane& lane : lanes) {
    for (const Lane::Bar& bar : lane.bars) {
      x.Include(bar.begin);
      x.Include(bar.end);
    }
  }
  if (x.empty()) return "";
  const double bottom = 32 * static_cast<double>(lanes.size());
  std::string svg;
  for (const double tick : x.Ticks()) {
    svg += Line("grid", x(tick), 0, x(tick), bottom) +
           Label(x(tick), bottom + 14, "middle", DurationText(tick));
  }
  std::vector<std::string> kinds;
  double top = 4;
  for (const Lane& lane : lanes) {
    svg += Label(56, top + 16, "end", lane.name);
    for (const auto& [begin, end, kind, tip] : lane.bars) {
      if (!(end > begin) || !x.Shows(begin) || !x.Shows(end)) continue;
      if (std::ranges::count(kinds, kind) == 0) kinds.push_back(kind);
      absl::StrAppendFormat(
          &svg,
          R"(<rect class="%s" x="%.1f" y="%.0f" width="%.1f" height="24"><title>%s</title></rect>)",
          EscapeHtml(kind), x(begin), top, std::max(x(end) - x(begin) - 0.7, 1.0), EscapeHtml(tip));
    }
    top += 32;
  }
  std::string legend;
  for (const std::string& kind : kinds) legend += Legend(kind, kind);
  return absl::StrFormat(
      R"(<figure><figcaption>%s</figcaption><svg role="img" viewBox="0 0 960 %.0f">%s</svg></figure>)",
      legend, bottom + 20, svg);
}

}  // namespace stepgraph::internal
