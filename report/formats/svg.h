#pragma once

#include <string>
#include <string_view>
#include <vector>

// Charts as inline SVG. All text that they are given is escaped.
namespace stepgraph::internal {

std::string EscapeHtml(std::string_view text);

struct Series {
  struct Point {
    double x, y;
    double low, high;  // NaN for no error bar.
  };
  std::string name;
  std::vector<Point> points;
};

// `sweep` makes both axes logarithmic, with microseconds upwards and a mark at each point.
std::string LineChart(const std::string& title, const std::string& x_name,
                      const std::vector<Series>& series, bool sweep);

struct Lane {
  struct Bar {
    double begin, end;
    std::string kind;  // A phase, which gives the colour.
    std::string tip;
  };
  std::string name;
  std::vector<Bar> bars;
};

// Lanes of bars over an axis of microseconds, with a legend of the kinds.
std::string BarChart(const std::vector<Lane>& lanes);

}  // namespace stepgraph::internal
