// Uses the C API of 0.2 as a program of that time would. Never edit it to suit a later release.

#include <cuda_runtime.h>
#include <stepgraph/c_api.h>

#include <cstring>

// A compiled program holds these numbers and signatures, so they may not change either.
static_assert(STEPGRAPH_GRAPH == 0 && STEPGRAPH_EAGER == 1 && STEPGRAPH_UPDATE == 2 &&
              STEPGRAPH_PAGEABLE_COPIES == 0x100);
static_assert(STEPGRAPH_OK == 0 && STEPGRAPH_INVALID_ARGUMENT == 1 && STEPGRAPH_UNAVAILABLE == 2 &&
              STEPGRAPH_OUT_OF_MEMORY == 3 && STEPGRAPH_CAPTURE_FAILED == 4 &&
              STEPGRAPH_STALE_GRAPH == 5 && STEPGRAPH_DEVICE_ERROR == 6 &&
              STEPGRAPH_DEVICE_LOST == 7 && STEPGRAPH_IO_ERROR == 8);
stepgraph_cache* (*const kCreate)(const char*, cudaStream_t, unsigned, int) = stepgraph_create_for;
int (*const kBegin)(stepgraph_cache*, int64_t, void (*)()) = stepgraph_begin_for;

__global__ void AddProduct(float* total, const float* a, const float* b) { *total += *a * *b; }
__global__ void Set(float* total, float value) { *total = value; }

bool Adds(cudaStream_t stream, float* total, unsigned flags) {
  stepgraph_cache* cache = stepgraph_create("adds", stream, flags);
  bool right = cudaMemsetAsync(total, 0, sizeof(float), stream) == cudaSuccess;
  for (int step = 1; step <= 10; ++step) {
    const float two = 2;
    const float* a = stepgraph_scalar(cache, "a", static_cast<float>(step));
    const auto* b = static_cast<const float*>(stepgraph_input(cache, "b", &two, sizeof two));
    if (stepgraph_begin(cache, 1)) AddProduct<<<1, 1, 0, stream>>>(total, a, b);
    right = stepgraph_end(cache) == STEPGRAPH_OK && right;
  }
  right = right && stepgraph_report(cache, "-") == STEPGRAPH_OK &&
          stepgraph_invalidate(cache) == STEPGRAPH_OK && *stepgraph_error(cache) == '\0';
  stepgraph_destroy(cache);
  float result = 0;
  cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost);
  return right && result == 110;
}

bool FindsAStaleValue(cudaStream_t stream, float* total) {
  stepgraph_cache* cache = kCreate("stale", stream, STEPGRAPH_GRAPH, 0);
  stepgraph_status status = STEPGRAPH_OK;
  for (int step = 0; step < 3; ++step) {
    if (kBegin(cache, 1, nullptr)) Set<<<1, 1, 0, stream>>>(total, static_cast<float>(step));
    status = stepgraph_end(cache);
  }
  const bool right = status == STEPGRAPH_STALE_GRAPH && std::strlen(stepgraph_error(cache)) > 0;
  stepgraph_destroy(cache);
  return right;
}

int main() {
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  float* total = nullptr;
  cudaMalloc(&total, sizeof(float));
  const bool right = STEPGRAPH_VERSION_NUMBER >= 200 && stepgraph_version() >= 200 &&
                     Adds(stream, total, STEPGRAPH_GRAPH | STEPGRAPH_PAGEABLE_COPIES) &&
                     Adds(stream, total, STEPGRAPH_EAGER) &&
                     Adds(stream, total, STEPGRAPH_UPDATE) && FindsAStaleValue(stream, total);
  cudaFree(total);
  cudaStreamDestroy(stream);
  return right ? 0 : 1;
}
