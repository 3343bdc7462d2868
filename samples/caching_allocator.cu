// A step that takes its temporaries from a caching allocator, as LibTorch's ops do. The body gives
// them back, but every replay writes to them again. So the hooks around a capture switch the
// allocator to a pool that only recordings draw from.

#include <stepgraph/stepgraph.h>

#include <iostream>
#include <vector>

namespace sg = stepgraph;

// Its blocks all have one size, to keep it short.
class Allocator {
 public:
  void UseGraphPool(bool on) { spare_ = on ? &for_graphs_ : &for_eager_code_; }

  float* Take() {
    if (spare_->empty()) spare_->push_back(NewBlock());
    float* block = spare_->back();
    spare_->pop_back();
    return block;
  }
  void GiveBack(float* block) { spare_->push_back(block); }

 private:
  // A capture forbids cudaMalloc, unless the thread relaxes its mode meanwhile.
  static float* NewBlock() {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    float* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, sizeof(float));
    cudaThreadExchangeStreamCaptureMode(&mode);
    sg::cuda::Check(status, "cudaMalloc");
    return block;
  }

  std::vector<float*> for_eager_code_;
  std::vector<float*> for_graphs_;
  std::vector<float*>* spare_ = &for_eager_code_;
};

__global__ void Fill(float* x, float value) { *x = value; }
__global__ void Accumulate(float* sum, const float* x) { *sum += *x; }

int main() {
  Allocator allocator;
  sg::GraphCache cache(sg::cuda::Open(), {.audit = sg::Audit::kRecurring,
                                          .before_capture = [&] { allocator.UseGraphPool(true); },
                                          .after_capture = [&] { allocator.UseGraphPool(false); }});
  cudaStream_t stream = sg::cuda::Native(cache.stream());
  float* sum = allocator.Take();
  Fill<<<1, 1, 0, stream>>>(sum, 0);

  float* kept = nullptr;
  for (int step = 1; step <= 200; ++step) {
    cache.Run(1, [&] {
      float* temporary = allocator.Take();
      Fill<<<1, 1, 0, stream>>>(temporary, 2);
      Accumulate<<<1, 1, 0, stream>>>(sum, temporary);
      allocator.GiveBack(temporary);
    });
    if (step == 190) {  // Without the hooks, this block would be the graph's temporary.
      kept = allocator.Take();
      Fill<<<1, 1, 0, stream>>>(kept, 42);
    }
  }

  sg::Readback readback(cache);
  const float total = readback.Fetch(sum).Value();
  const float untouched = readback.Fetch(kept).Value();
  std::cout << "result: " << total << ' ' << untouched << '\n';
  return total == 400 && untouched == 42 ? 0 : 1;
}
