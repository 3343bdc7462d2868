// The CUDA form of each kernel in kernels/. They share one file, since nvcc spends most of its time
// on headers, which it reads again for each file and each architecture.

#include <cuda/std/chrono>

#include "kernels/accumulate.h"
#include "kernels/elementwise.h"
#include "kernels/image.h"
#include "kernels/layout.h"
#include "kernels/linear.h"
#include "kernels/loss.h"
#include "kernels/norm.h"
#include "kernels/optimizer.h"
#include "kernels/random.h"
#include "kernels/reduce.h"
#include "kernels/sequence.h"
#include "kernels/spin.h"
#include "stepgraph/internal/ops/cuda_threads.cuh"

namespace stepgraph::kernels {

// The GPU's global timer.
template <>
struct Clock<CudaThreads> {
  STEPGRAPH_KERNEL static Index Nanoseconds() {
    namespace chrono = ::cuda::std::chrono;
    return chrono::nanoseconds(chrono::system_clock::now().time_since_epoch()).count();
  }
};

template struct OnCuda<ScaleAndAdd>;
template struct OnCuda<Unary>;
template struct OnCuda<UnaryBackward>;
template struct OnCuda<Binary>;
template struct OnCuda<Patches>;
template struct OnCuda<PatchesBackward>;
template struct OnCuda<MaxPool>;
template struct OnCuda<MaxPoolBackward>;
template struct OnCuda<Gather>;
template struct OnCuda<Scatter>;
template struct OnCuda<BiasRelu>;
template struct OnCuda<BiasReluBackward>;
template struct OnCuda<CrossEntropy>;
template struct OnCuda<MeanOfRows>;
template struct OnCuda<PartMoments>;
template struct OnCuda<ChannelMoments>;
template struct OnCuda<Normalize>;
template struct OnCuda<NormSums>;
template struct OnCuda<FinishNormSums>;
template struct OnCuda<BatchNormBackward>;
template struct OnCuda<LayerNorm>;
template struct OnCuda<LayerNormBackward>;
template struct OnCuda<SumSquares>;
template struct OnCuda<SgdUpdate>;
template struct OnCuda<AdamUpdate>;
template struct OnCuda<Draw>;
template struct OnCuda<Dropout>;
template struct OnCuda<SumAxis>;
template struct OnCuda<Embed>;
template struct OnCuda<EmbedBackward>;
template struct OnCuda<Softmax>;
template struct OnCuda<SoftmaxBackward>;
template struct OnCuda<Spin>;

}  // namespace stepgraph::kernels
