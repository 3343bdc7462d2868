#include "stepgraph/internal/ops/gemm.h"

#include <atomic>

#include "building_blocks.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/ops/runtime.h"

namespace stepgraph {
namespace {

std::atomic<bool> tf32_allowed = false;

}  // namespace

void AllowTf32(bool allow) { tf32_allowed = allow; }
bool Tf32Allowed() { return tf32_allowed; }

void Multiply(Device device, const Gemm& gemm) {
  const Index rows = gemm.batches * gemm.m;
  if (rows == 0 || gemm.n == 0) return;
  RunOp(device, [&](const Stream& stream) {
    bool finished = false;
    if (gemm.k == 0) {
      if (!gemm.add) stream.Zero(gemm.c, static_cast<std::size_t>(rows * gemm.n) * sizeof(float));
    } else if (device.backend() == Backend::kCpu) {
      MultiplyOnCpu(stream, gemm);
      finished = true;
    } else if constexpr (STEPGRAPH_WITH_CUDA) {
      finished = MultiplyOnCuda(stream, gemm);
    }
    if (!finished) ApplyBiasRelu(device, gemm.c, gemm.bias, rows, gemm.n, gemm.relu);
  });
}

void MultiplyBoth(Device device, const Gemm& dweight, const Gemm& dx) {
  // The two results share their memory if a layer's input is its own weight.
  const bool apart = dweight.c != nullptr && dx.c != nullptr && dweight.c != dx.c;
  if (device.backend() == Backend::kCpu && apart && dx.m > 0 && dx.n > 0 && dx.k > 0) {
    RunOp(device, [&](const Stream& stream) { MultiplyBothOnCpu(stream, dweight, dx); });
    return;
  }
  for (const Gemm& gemm : {dweight, dx}) {
    if (gemm.c != nullptr) Multiply(device, gemm);
  }
}

}  // namespace stepgraph
