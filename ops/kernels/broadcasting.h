#pragma once

#include "stepgraph/internal/ops/kernel.h"

// Ops of several tensors, which read a broadcast operand where it lies. They write zeros to the
// padding of a batch, as a 0 / 0 there would reach the weights' gradients.
namespace stepgraph::kernels {

// The result's axes from the innermost outwards, and along which of them each operand has elements.
struct Broadcasting {
  // An operand's elements for one row of the result.
  struct Row {
    STEPGRAPH_KERNEL auto Load(auto lanes) const {
      return repeats ? lanes.Repeat(*data) : lanes.Load(data);
    }
    const float* data;
    bool repeats;
  };

  STEPGRAPH_HOST_DEVICE static std::uint64_t Bit(int operand, int axis) {
    return std::uint64_t{1} << (operand * Shape::kMaxRank + axis);
  }
  STEPGRAPH_HOST_DEVICE bool Has(int operand, int axis) const {
    return (has & Bit(operand, axis)) != 0;
  }

  STEPGRAPH_KERNEL Row RowOf(int operand, const float* data, Index row) const {
    Index step = Has(operand, 0) ? sizes[0] : 1;
    // With a fixed count the loop unrolls, and CUDA keeps the array out of local memory.
    for (int axis = 1; axis < Shape::kMaxRank && row > 0; ++axis) {
      const Index outer = row < sizes[axis] ? 0 : row / sizes[axis];
      data += Has(operand, axis) ? (row - outer * sizes[axis]) * step : 0;
      step *= Has(operand, axis) ? sizes[axis] : 1;
      row = outer;
    }
    return {data, !Has(operand, 0)};
  }

  // Writes f(the operands' elements...) to a row of y.
  STEPGRAPH_KERNEL void Write(auto cells, float* y, Index row, Index real, auto f,
                              auto... operands) const {
    cells.InPacks([=, first = row * sizes[0]](auto lanes) {
      const auto left =
          static_cast<int>(Lesser<Index>(Greater<Index>(real - first - lanes.first, 0), 64));
      auto result = lanes.Repeat(0.F);
      [&](const auto... packs) {
        lanes.Each([&](int i) {
          const float value = f(packs[i]...);
          result[i] = i < left ? value : 0;
        });
      }(operands.Load(lanes)...);
      lanes.Store(y + first, result);
    });
  }

  Index sizes[Shape::kMaxRank];  // NOLINT(modernize-avoid-c-arrays): for device code.
  std::uint64_t has;
  Index rows;
};

// The base of an op of two tensors. `Op` supplies Value(a, b).
template <typename Op>
struct Binary {  // NOLINT(bugprone-crtp-constructor-accessibility): it has no members.
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* a, const float* b,
                                   LiveCount unpadded, Broadcasting shape) {
    const Index real = unpadded.Load();
    const auto value = [](float u, float v) { return Op::Value(u, v); };
    threads.ForEachCell(shape.rows, shape.sizes[0], [=](Index row, auto cells) {
      shape.Write(cells, y, row, real, value, shape.RowOf(0, a, row), shape.RowOf(1, b, row));
    });
  }
};

struct Add : Binary<Add> {
  STEPGRAPH_KERNEL static float Value(float a, float b) { return a + b; }
};
struct Subtract : Binary<Subtract> {
  STEPGRAPH_KERNEL static float Value(float a, float b) { return a - b; }
};
struct Multiply : Binary<Multiply> {
  STEPGRAPH_KERNEL static float Value(float a, float b) { return a * b; }
};
struct Divide : Binary<Divide> {
  STEPGRAPH_KERNEL static float Value(float a, float b) { return a / b; }
};

// A NaN on either side wins.
struct Maximum : Binary<Maximum> {
  STEPGRAPH_KERNEL static float Value(float a, float b) { return a <= b ? b : (a > b ? a : NAN); }
};
struct Minimum : Binary<Minimum> {
  STEPGRAPH_KERNEL static float Value(float a, float b) { return a <= b ? a : (a > b ? b : NAN); }
};

struct IsLess : Binary<IsLess> {
  STEPGRAPH_KERNEL static float Value(float a, float b) { return a < b ? 1 : 0; }
};
struct IsAtMost : Binary<IsAtMost> {
  STEPGRAPH_KERNEL static float Value(float a, float b) { return a <= b ? 1 : 0; }
};
struct Equal : Binary<Equal> {
  STEPGRAPH_KERNEL static float Value(float a, float b) { return a == b ? 1 : 0; }
};

template <typename Op>
struct Ternary {  // NOLINT(bugprone-crtp-constructor-accessibility): it has no members.
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* a, const float* b,
                                   const float* c, LiveCount unpadded, Broadcasting shape) {
    const Index real = unpadded.Load();
    const auto value = [](float u, float v, float w) { return Op::Value(u, v, w); };
    threads.ForEachCell(shape.rows, shape.sizes[0], [=](Index row, auto cells) {
      shape.Write(cells, y, row, real, value, shape.RowOf(0, a, row), shape.RowOf(1, b, row),
                  shape.RowOf(2, c, row));
    });
  }
};

struct Where : Ternary<Where> {
  STEPGRAPH_KERNEL static float Value(float holds, float a, float b) { return holds != 0 ? a : b; }
};
// The gradient that a gets from Maximum(a, b), and b from Minimum(a, b).
struct MaximumBackward : Ternary<MaximumBackward> {
  STEPGRAPH_KERNEL static float Value(float dy, float a, float b) {
    return a < b ? 0 : (a == b ? dy / 2 : dy);
  }
};

}  // namespace stepgraph::kernels
