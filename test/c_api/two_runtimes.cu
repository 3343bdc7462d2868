// A program with its own copy of the CUDA runtime, beside the library's. It exits with 0 if a
// launch that its copy refused, and a stale learning rate, are both errors.

#include <stepgraph/c_api.h>

#include <cstdio>
#include <cstring>

namespace {

__global__ void Sgd(float* weight, float rate) { *weight -= rate; }

struct Outcome {
  stepgraph_status status;
  int step;
};

// The step numbered `wrong` is launched with `threads` and `rate`, and those before it rightly.
// With `blind`, the library is not told of this runtime.
bool Gives(Outcome expected, const char* words, int threads, float rate, int wrong,
           bool blind = false) {
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  float* weight = nullptr;
  cudaMalloc(&weight, sizeof(float));
  cudaMemset(weight, 0, sizeof(float));
  stepgraph_cache* cache = stepgraph_create("train", stream, STEPGRAPH_GRAPH);
  Outcome seen = {STEPGRAPH_OK, 0};
  while (seen.status == STEPGRAPH_OK && seen.step < wrong) {
    const bool is_wrong = ++seen.step == wrong;
    if (blind ? stepgraph_begin_for(cache, 1, nullptr) : stepgraph_begin(cache, 1)) {
      Sgd<<<1, 1, 0, stream>>>(weight, is_wrong ? rate : 0.5F);
      Sgd<<<1, is_wrong ? threads : 1, 0, stream>>>(weight, 0);
    }
    seen.status = stepgraph_end(cache);
  }
  std::printf("step %d gave %d: %s\n", seen.step, seen.status, stepgraph_error(cache));
  const bool as_expected = seen.status == expected.status && seen.step == expected.step &&
                           std::strstr(stepgraph_error(cache), words) != nullptr;
  stepgraph_destroy(cache);
  cudaGetLastError();
  cudaFree(weight);
  cudaStreamDestroy(stream);
  return as_expected;
}

}  // namespace

int main() {
  constexpr int kTooMany = 4096;
  // The control shows that there are two runtimes, and that the library's sees nothing.
  bool passed = Gives({STEPGRAPH_OK, 1}, "", kTooMany, 0.5F, 1, /*blind=*/true);
  for (const int step : {1, 2, 3}) {  // The warm-up, the capture and the audit.
    passed &= Gives({STEPGRAPH_DEVICE_ERROR, step}, "cudaErrorInvalid", kTooMany, 0.5F, step);
  }
  passed &= Gives({STEPGRAPH_STALE_GRAPH, 3}, "argument 2 of Sgd was 0.5, now 0.25", 1, 0.25F, 3);
  return passed ? 0 : 1;
}
