#include "toy.h"

#include "stepgraph/internal/ops/launch.h"
#include "toy_kernels.h"

namespace stepgraph::toy {

void Add(const Stream& stream, float* to, const float* from, float constant, std::int64_t n) {
  kLaunch<kernels::AddConstant>.On(stream, Width::OfEach(n), to, from, constant, n);
}

void Subtract(const Stream& stream, float* value, LiveScalar amount) {
  kLaunch<kernels::SubtractLive>.On(stream, Width::OneBlock(), value, amount);
}

void Append(const Stream& stream, float* log, const float* value) {
  kLaunch<kernels::AppendToLog>.On(stream, Width::OneBlock(), log, value);
}

void AddInStruct(const Stream& stream, float* value, double amount) {
  kLaunch<kernels::AddBoxed>.On(stream, Width::OneBlock(), {value, amount});
}

void Mean(const Stream& stream, float* mean, const float* x, LiveRows rows) {
  kLaunch<kernels::MeanOfLiveRows>.On(stream, Width::OneBlock(), mean, x, rows);
}

void Words(const Stream& stream, std::uint32_t* words, std::int64_t blocks, Random random) {
  kLaunch<kernels::RandomWords>.On(stream, Width::OfEach(blocks), words, blocks, random);
}

}  // namespace stepgraph::toy
