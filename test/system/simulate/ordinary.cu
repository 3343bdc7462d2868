// CUDA as people write it. Every expected value follows from NVIDIA's programming guide, so the
// program must pass on a GPU as it does on the simulator.

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>

#include "ordinary.cuh"

namespace {

namespace cg = cooperative_groups;
constexpr unsigned kAll = ~0U;

__constant__ float scale;

__global__ void ShufflesAndVotes() {
  const int lane = static_cast<int>(threadIdx.x) % warpSize;
  assert(__shfl_sync(kAll, lane, 9, 8) == lane / 8 * 8 + 1);
  assert(__shfl_up_sync(kAll, lane, 3, 16) == (lane % 16 < 3 ? lane : lane - 3));
  assert(__shfl_down_sync(kAll, 0.5 * lane, 3, 16) == 0.5 * (lane % 16 > 12 ? lane : lane + 3));
  assert(__shfl_xor_sync(kAll, lane, 8, 8) == (lane & ~8));
  assert(__ballot_sync(kAll, lane % 4 == 0) == 0x11111111);
  assert(__any_sync(kAll, lane == 7) && !__all_sync(kAll, lane != 7) && __all_sync(kAll, 1));
  assert(__match_any_sync(kAll, lane / 16) == (lane < 16 ? 0xFFFF : 0xFFFF0000));
  int equal = 0;
  assert(__match_all_sync(kAll, lane, &equal) == 0 && equal == 0);
  assert(__syncthreads_count(threadIdx.x < 40) == 40 && __syncthreads_and(lane > 0) == 0);
  if (lane < 4) {
    assert((__activemask() & ~0xFU) == 0);
    assert(__shfl_xor_sync(0xF, lane, 1) == (lane ^ 1));
  }
  const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  assert(cg::reduce(tile, lane, cg::plus<int>()) == (lane < 16 ? 120 : 376));
  assert(cg::reduce(tile, lane, cg::greater<int>()) == (lane | 15));
}

__global__ void Intrinsics(float* value, unsigned* count, __nv_bfloat16* sum) {
  assert(__popc(0xF0) == 4 && __clz(1) == 31 && __ffs(8) == 4 && __brev(1) == 0x80000000);
  assert(__byte_perm(0x33221100, 0x77665544, 0x7250) == 0x77225500);
  assert(__float2int_rn(2.5F) == 2 && __float2int_rd(-0.5F) == -1 && __float2int_rz(1e20F) > 0);
  assert(min(1, 2) == 1 && max(1.5F, 2.F) == 2 && __saturatef(3) == 1 && __expf(0) == 1);
  assert(__half2float(__hfma(__half(2.F), __half(3.F), hsqrt(__half(4.F)))) == 8);
  atomicInc(count, 9);
  atomicAdd(sum, __nv_bfloat16(0.5F));
  if (threadIdx.x == 0) __stcs(value, __ldcs(value) * scale);
}

__global__ void Add(float* value, float amount) {
  if (value != nullptr) *value += amount;
}

template <typename T>
T* Managed(int count) {
  T* values = nullptr;
  cudaMallocManaged(&values, count * sizeof(T));
  for (int i = 0; i < count; ++i) values[i] = T(static_cast<float>(i + 1));
  return values;
}

void Kernels() {
  auto* values = Managed<double>(50);
  auto* value = Managed<float>(1);
  auto* count = Managed<unsigned>(1);
  auto* sum = Managed<__nv_bfloat16>(1);
  const float three = 3;
  cudaMemcpyToSymbol(scale, &three, sizeof three);
  ShufflesAndVotes<<<2, 64>>>();
  ReverseOnDevice(values, 50);
  Intrinsics<<<1, 32>>>(value, count, sum);
  Add<<<1, 1>>>(NULL, 1);  // NOLINT(modernize-use-nullptr)
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
  EXPECT(values[0] == 50 && values[49] == 1 && *value == 3 && *count == 3);
  EXPECT(static_cast<float>(*sum) == 17);
}

void BatchedProduct() {
  auto* x = Managed<float>(6);
  cublasHandle_t blas = nullptr;
  cublasCreate(&blas);
  const float one = 1;
  const float zero = 0;
  cublasSgemmStridedBatched(blas, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, 2, &one, x, 2, 2, x, 2, 2, &zero,
                            x + 4, 1, 1, 2);
  EXPECT(cudaDeviceSynchronize() == cudaSuccess && x[4] == 5 && x[5] == 25);
}

// The work is on a stream that is made, joined and destroyed within the capture.
cudaGraph_t Record(cudaStream_t stream, float* value, float amount, int launches) {
  cudaStream_t side = nullptr;
  cudaEvent_t event = nullptr;
  cudaEventCreate(&event);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  cudaEventRecord(event, stream);
  cudaStreamWaitEvent(side, event);
  for (int i = 0; i < launches; ++i) Add<<<1, 1, 0, side>>>(value, amount);
  cudaEventRecord(event, side);
  cudaStreamWaitEvent(stream, event);
  cudaStreamDestroy(side);

  cudaStreamCaptureStatus status{};
  cudaGraph_t lent = nullptr;
  cudaStreamGetCaptureInfo(stream, &status, nullptr, &lent);
  EXPECT(status == cudaStreamCaptureStatusActive);
  EXPECT(cudaStreamIsCapturing(cudaStreamLegacy, &status) == cudaErrorStreamCaptureImplicit);
  cudaGraph_t graph = nullptr;
  EXPECT(cudaStreamEndCapture(stream, &graph) == cudaSuccess && graph == lent);
  return graph;
}

void Graphs() {
  auto* value = Managed<float>(1);
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  cudaGraphExec_t executable = nullptr;
  cudaGraphInstantiate(&executable, Record(stream, value, 10, 1), 0);
  cudaGraphLaunch(executable, stream);
  cudaGraphExecUpdateResultInfo info{};
  EXPECT(cudaGraphExecUpdate(executable, Record(stream, value, 100, 1), &info) == cudaSuccess);
  cudaGraphLaunch(executable, stream);
  EXPECT(cudaGraphExecUpdate(executable, Record(stream, value, 1, 2), &info) != cudaSuccess);
  EXPECT(info.result == cudaGraphExecUpdateErrorTopologyChanged);
  EXPECT(cudaStreamSynchronize(stream) == cudaSuccess && *value == 111);
}

}  // namespace

int main() {
  Kernels();
  BatchedProduct();
  Graphs();
  std::puts("all as expected");
}
