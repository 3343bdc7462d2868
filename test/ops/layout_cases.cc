#include <algorithm>

#include "op_cases.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/layout.h"
#include "stepgraph/ops/reduce.h"

namespace stepgraph {
namespace {

OpCase Reduction(const std::string& name, const Shape& shape, const std::vector<int>& axes,
                 bool mean) {
  return {name,
          {shape},
          [=](auto& x, auto&) { return mean ? Mean(x[0], axes) : Sum(x[0], axes); },
          [=](auto& x, auto&, std::int64_t wanted) {
            double sum = 0;
            double count = 0;
            for (std::int64_t i = 0; i < shape.elements(); ++i) {
              std::int64_t place = 0;
              std::int64_t inner = shape.elements();
              for (int axis = 0; axis < shape.rank(); ++axis) {
                inner /= shape[axis];
                if (std::ranges::count(axes, axis) == 0) {
                  place = place * shape[axis] + i / inner % shape[axis];
                }
              }
              sum += place == wanted ? x[0][i] : 0;
              count += place == wanted ? 1 : 0;
            }
            return mean ? sum / count : sum;
          }};
}

const OpCases kLayoutCases([]() -> std::vector<OpCase> {
  return {
      {"permute",
       {{2, 3, 4, 5}},
       [](auto& x, auto&) { return Permute(x[0], {0, 3, 1, -2}); },
       [](auto& x, auto&, std::int64_t i) { return x[0][i / 60 * 60 + i % 12 * 5 + i / 12 % 5]; }},
      {"permute_in_place",
       {{2, 1, 3}},
       [](auto& x, auto&) { return Permute(x[0], {0, 2, 1}); },
       [](auto& x, auto&, std::int64_t i) { return x[0][i]; }},
      {"transpose",
       {{2, 3, 300}},
       [](auto& x, auto&) { return Transpose(x[0]); },
       [](auto& x, auto&, std::int64_t i) {
         return x[0][i / 900 * 900 + i % 3 * 300 + i / 3 % 300];
       }},
      {"transpose_in_tiles",
       {{2, 37, 70}},
       [](auto& x, auto&) { return Transpose(x[0]); },
       [](auto& x, auto&, std::int64_t i) {
         return x[0][i / 2590 * 2590 + i % 37 * 70 + i / 37 % 70];
       }},
      {"transpose_across_axes",
       {{2, 9, 3, 12}},
       [](auto& x, auto&) { return Permute(x[0], {0, 3, 2, 1}); },
       [](auto& x, auto&, std::int64_t i) {
         return x[0][i / 324 * 324 + i % 9 * 36 + i / 9 % 3 * 12 + i / 27 % 12];
       }},
      {"slices_overlap",
       {{3, 5, 2}},
       [](auto& x, auto&) { return Slice(x[0], 1, 0, 3) + Slice(x[0], -2, 2, 5); },
       [](auto& x, auto&, std::int64_t i) {
         return x[0][i / 6 * 10 + i % 6] + x[0][i / 6 * 10 + i % 6 + 4];
       }},
      {"slice_of_one",
       {{3, 4}},
       [](auto& x, auto&) { return Slice(x[0], 1, 3, 4); },
       [](auto& x, auto&, std::int64_t i) { return x[0][i * 4 + 3]; }},
      {"slice_of_none",
       {{3, 4}},
       [](auto& x, auto&) { return Sum(Slice(x[0], 1, 4, 4), {1}); },
       [](auto&, auto&, std::int64_t) { return 0; }},
      Reduction("sum_all", {3, 211}, {0, 1}, false),
      Reduction("mean_all", {5, 1, 3}, {0, 1, 2}, true),
      Reduction("mean_of_one", {1}, {0}, true),
      Reduction("mean_first", {600, 3}, {0}, true),
      Reduction("sum_last", {3, 70}, {1}, false),
      Reduction("mean_long_last", {2, 2100}, {1}, true),
      Reduction("sum_middle", {2, 9, 35}, {1}, false),
      Reduction("sum_few", {3, 4, 22}, {1}, false),
      Reduction("mean_apart", {3, 2, 4, 5}, {2, 0}, true),
  };
});

}  // namespace
}  // namespace stepgraph
