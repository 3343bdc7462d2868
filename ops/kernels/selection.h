#pragma once

#include "cast.h"

namespace stepgraph::kernels {

// x is [outer, length, inner], and the indices and the result are [outer, picks, inner].
struct Picks {
  Index outer, length, picks, inner;
};

// For the backward pass it leaves in `places` where each element came from, or -1.
struct Gather {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, Index* places, const float* x,
                                   const void* index_data, bool wide, Picks p) {
    const Index columns = p.picks * p.inner;
    const auto pick = [=](const auto* indices) {
      threads.ForEachCell(p.outer, columns, [=](Index outer, auto cells) {
        cells.InPacks([=](auto lanes) {
          const auto index = lanes.Load(indices + outer * columns);
          auto place = lanes.Repeat(Index{0});
          auto picked = lanes.Repeat(0.F);
          if (p.inner > 1) lanes.Each([&](int i) { place[i] = (lanes.first + i) % p.inner; });
          lanes.Each([&](int i) {
            const bool valid = (index[i] >= 0) & (index[i] < p.length);
            place[i] = valid ? place[i] + (outer * p.length + index[i]) * p.inner : -1;
          });
          lanes.Each([&](int i) { picked[i] = place[i] >= 0 ? x[place[i]] : NAN; });
          lanes.Store(places + outer * columns, place);
          lanes.Store(y + outer * columns, picked);
        });
      });
    };
    wide ? pick(static_cast<const Index*>(index_data))
         : pick(static_cast<const std::int32_t*>(index_data));
  }
};

// Only picks from the same line of x can meet, so one thread adds those of a line, in order.
struct GatherBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy, const Index* places,
                                   Picks p) {
    threads.ForEachRow({p.outer * p.inner, p.picks}, [=](Index line, auto team) {
      if (!team.leader()) return;
      const Index first = line + (p.picks == 1 ? 0 : line / p.inner * (p.picks - 1) * p.inner);
      for (Index i = first; i < first + p.picks * p.inner; i += p.inner) {
        if (places[i] >= 0) dx[places[i]] += dy[i];
      }
    });
  }
};

// The first place in each row of its largest x * sign. A NaN is the largest.
struct ArgMax {
  static constexpr Index kReductions = 2;
  static constexpr Index kArrays = 1;

  STEPGRAPH_KERNEL static void Run(auto threads, Index* places, const float* x, std::int32_t sign,
                                   Rows rows) {
    // An integer that is in the order of the floats, and the same for both zeros.
    const auto rank = [sign](Index, float value) {
      const auto bits = static_cast<std::int32_t>(BitsOf(value));
      const std::int32_t size = bits & 0x7FFFFFFF;
      return size > 0x7F800000 ? INT32_MAX : ((bits ^ sign) < 0 ? -size : size);
    };
    threads.ForEachRow(rows, [=](Index row, auto team) {
      const std::int32_t best = team.Max(rows.length, rank, x + row * rows.length);
      const float size = FloatOf(static_cast<std::uint32_t>(best < 0 ? -Index{best} : best));
      const auto earliness = [wanted = (best ^ sign) < 0 ? -size : size](Index i, float value) {
        // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
        const bool found = (value == wanted) | (value != value);
        return found ? -static_cast<std::int32_t>(i) : INT32_MIN;
      };
      const std::int32_t first = team.Max(rows.length, earliness, x + row * rows.length);
      if (team.leader()) places[row] = -Index{first};
    });
  }
};

}  // namespace stepgraph::kernels
