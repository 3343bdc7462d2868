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

// x is [3, 5, inner], and the indices are [3, picks, inner].
OpCase Picking(const std::string& name, std::int64_t picks, std::int64_t inner) {
  return {"gather_" + name,
          {{3, 5, inner}},
          [](auto& x, auto& indices) { return Gather(x[0], 1, indices); },
          [=](auto& x, auto& indices, std::int64_t i) {
            return x[0][(i / inner / picks * 5 + indices[i]) * inner + i % inner];
          },
          {3, picks, inner},
          5};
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
      {"concat",
       {{2, 3, 2}, {2, 0, 2}, {2, 9, 2}},
       [](auto& x, auto&) { return Concat({x[0], x[1], x[2], x[0]}, -2); },
       [](auto& x, auto&, std::int64_t i) {
         const std::int64_t at = i % 30;
         return at >= 6 && at < 24 ? x[2][i / 30 * 18 + at - 6] : x[0][i / 30 * 6 + at % 6];
       },
       {},
       1,
       3},
      {"stack",
       {{2, 3}, {2, 3}},
       [](auto& x, auto&) { return Stack({x[0], x[1]}, -1); },
       [](auto& x, auto&, std::int64_t i) { return x[i % 2][i / 2]; },
       {},
       1,
       2},
      {"gather_one_of_each_row",
       {{6, 4}},
       [](auto& x, auto& indices) { return Gather(x[0], -1, indices); },
       [](auto& x, auto& indices, std::int64_t i) { return x[0][i * 4 + indices[i]]; },
       {6},
       4},
      {"gather_rows_of_a_table",
       {{4, 3}},
       [](auto& x, auto& indices) { return Gather(x[0], 0, indices); },
       [](auto& x, auto& indices, std::int64_t i) { return x[0][indices[i] * 3 + i % 3]; },
       {7, 3},
       4,
       0},
      Picking("few", 7, 3),
      Picking("many", 21, 1),
      {"max_of_rows",
       {{3, 21}},
       [](auto& x, auto&) { return Max(x[0], 1); },
       [](auto& x, auto&, std::int64_t i) {
         return *std::max_element(&x[0][i * 21], &x[0][i * 21] + 21);
       }},
      {"min_of_columns",
       {{2, 2, 9}},
       [](auto& x, auto&) { return Min(x[0], 1); },
       [](auto& x, auto&, std::int64_t i) {
         return std::min(x[0][i / 9 * 18 + i % 9], x[0][i / 9 * 18 + i % 9 + 9]);
       }},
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
