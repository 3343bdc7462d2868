#include "stepgraph/internal/ops/vectorised.h"

#include <algorithm>
#include <atomic>

namespace stepgraph::kernels {
namespace {

std::atomic<CpuCode> most_cpu_code = CpuCode::kAvx512;

CpuCode WhatTheProcessorHas() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return CpuCode::kAvx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return CpuCode::kAvx2;
#endif
  return CpuCode::kPlain;
}

}  // namespace

CpuCode BestCpuCode() {
  return std::min(WhatTheProcessorHas(), most_cpu_code.load(std::memory_order_relaxed));
}

void LimitCpuCode(CpuCode most) { most_cpu_code = most; }

}  // namespace stepgraph::kernels
