#include "kernels/spin.h"

#include <chrono>
#include <cmath>

#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/runtime.h"

namespace stepgraph {

template <>
struct kernels::Clock<kernels::CpuThreads> {
  static Index Nanoseconds() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }
};

void Spin(Device device, double microseconds) {
  constexpr double kLongest = 60e6;
  Require(microseconds >= 0 && microseconds <= kLongest, "Spin: %g µs is not from 0 to 60 s",
          microseconds);
  kLaunch<kernels::Spin>(device, Width::OneBlock(), std::llround(microseconds * 1e3));
}

}  // namespace stepgraph
