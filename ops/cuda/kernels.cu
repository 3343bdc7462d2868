// The CUDA form of each kernel in kernels/, and the bodies of their own that some have. They share
// one file, since nvcc spends most of its time on headers, which it reads again for each file and
// each architecture.

#include <cuda/std/chrono>

#include "cuda/attention.cuh"
#include "cuda/embedding.cuh"
#include "cuda/transpose.cuh"
#include "kernels/broadcasting.h"
#include "kernels/cast.h"
#include "kernels/elementwise.h"
#include "kernels/image.h"
#include "kernels/layout.h"
#include "kernels/linear.h"
#include "kernels/loss.h"
#include "kernels/norm.h"
#include "kernels/optimizer.h"
#include "kernels/random.h"
#include "kernels/recurrent.h"
#include "kernels/reduce.h"
#include "kernels/selection.h"
#include "kernels/sequence.h"
#include "kernels/spin.h"
#include "stepgraph/internal/ops/cuda_kernel.cuh"

// On a GPU, system_clock reads the global timer.
template <>
struct sg_kernels::Clock<sg_kernels::CudaThreads> {
  STEPGRAPH_KERNEL static Index Nanoseconds() {
    namespace chrono = ::cuda::std::chrono;
    return chrono::nanoseconds(chrono::system_clock::now().time_since_epoch()).count();
  }
};

template <>
inline constexpr int sg_kernels::kBlocksPerSm<sg_kernels::LstmCellBackward> = 2;
template <>
inline constexpr int sg_kernels::kBlocksPerSm<sg_kernels::Where> = 2;
template <>
inline constexpr int sg_kernels::kBlocksPerSm<sg_kernels::MaximumBackward> = 2;

#define STEPGRAPH_CUDA_UNARY(Op) \
  STEPGRAPH_CUDA_KERNEL(Op, 6);  \
  STEPGRAPH_CUDA_KERNEL(Op##Backward, 8)

STEPGRAPH_CUDA_KERNEL(ScaleAndAdd, 5);
STEPGRAPH_CUDA_KERNEL(Full, 3);
STEPGRAPH_CUDA_UNARY(Abs);
STEPGRAPH_CUDA_UNARY(Affine);
STEPGRAPH_CUDA_UNARY(Clamp);
STEPGRAPH_CUDA_UNARY(Exp);
STEPGRAPH_CUDA_UNARY(Gelu);
STEPGRAPH_CUDA_UNARY(Log);
STEPGRAPH_CUDA_UNARY(Quotient);
STEPGRAPH_CUDA_UNARY(Relu);
STEPGRAPH_CUDA_UNARY(ScaledReciprocal);
STEPGRAPH_CUDA_UNARY(Sigmoid);
STEPGRAPH_CUDA_UNARY(Softplus);
STEPGRAPH_CUDA_UNARY(Sqrt);
STEPGRAPH_CUDA_UNARY(Square);
STEPGRAPH_CUDA_UNARY(Tanh);
STEPGRAPH_CUDA_KERNEL(Add, 5);
STEPGRAPH_CUDA_KERNEL(Subtract, 5);
STEPGRAPH_CUDA_KERNEL(Multiply, 5);
STEPGRAPH_CUDA_KERNEL(Divide, 5);
STEPGRAPH_CUDA_KERNEL(Maximum, 5);
STEPGRAPH_CUDA_KERNEL(Minimum, 5);
STEPGRAPH_CUDA_KERNEL(MaximumBackward, 6);
STEPGRAPH_CUDA_KERNEL(IsLess, 5);
STEPGRAPH_CUDA_KERNEL(IsAtMost, 5);
STEPGRAPH_CUDA_KERNEL(Equal, 5);
STEPGRAPH_CUDA_KERNEL(Where, 6);
STEPGRAPH_CUDA_KERNEL(Cast, 5);
STEPGRAPH_CUDA_KERNEL(CastDoubles, 5);
STEPGRAPH_CUDA_KERNEL(CastIntegers, 5);
STEPGRAPH_CUDA_KERNEL(Im2Col, 3);
STEPGRAPH_CUDA_KERNEL(Im2ColBackward, 3);
STEPGRAPH_CUDA_KERNEL(MaxPool, 4);
STEPGRAPH_CUDA_KERNEL(MaxPoolBackward, 4);
STEPGRAPH_CUDA_KERNEL(AvgPool, 3);
STEPGRAPH_CUDA_KERNEL(AvgPoolBackward, 3);
STEPGRAPH_CUDA_KERNEL(Permute, 5);
STEPGRAPH_CUDA_KERNEL(Slice, 5);
STEPGRAPH_CUDA_KERNEL(Broadcast, 5);
STEPGRAPH_CUDA_KERNEL(SliceBackward, 4);
STEPGRAPH_CUDA_KERNEL(Concat, 5);
STEPGRAPH_CUDA_KERNEL(Gather, 6);
STEPGRAPH_CUDA_KERNEL(GatherBackward, 4);
STEPGRAPH_CUDA_KERNEL(ArgMax, 4);
STEPGRAPH_CUDA_KERNEL(BiasRelu, 5);
STEPGRAPH_CUDA_KERNEL(BiasReluBackward, 6);
STEPGRAPH_CUDA_KERNEL(CrossEntropy, 9);
STEPGRAPH_CUDA_KERNEL(MeanOfRows, 3);
STEPGRAPH_CUDA_KERNEL(CrossEntropyBackward, 10);
STEPGRAPH_CUDA_KERNEL(PartMoments, 4);
STEPGRAPH_CUDA_KERNEL(ChannelMoments, 10);
STEPGRAPH_CUDA_KERNEL(BatchNorm, 8);
STEPGRAPH_CUDA_KERNEL(NormSums, 6);
STEPGRAPH_CUDA_KERNEL(FinishNormSums, 7);
STEPGRAPH_CUDA_KERNEL(BatchNormBackward, 10);
STEPGRAPH_CUDA_KERNEL(LayerNorm, 7);
STEPGRAPH_CUDA_KERNEL(LayerNormBackward, 7);
STEPGRAPH_CUDA_KERNEL(SumSquares, 6);
STEPGRAPH_CUDA_KERNEL(SgdUpdate, 14);
STEPGRAPH_CUDA_KERNEL(AdamUpdate, 14);
STEPGRAPH_CUDA_KERNEL(Draw, 7);
STEPGRAPH_CUDA_KERNEL(Dropout, 6);
STEPGRAPH_CUDA_KERNEL(DropoutBackward, 6);
STEPGRAPH_CUDA_KERNEL(SumAxis, 5);
STEPGRAPH_CUDA_KERNEL(SumLastAxis, 5);
STEPGRAPH_CUDA_KERNEL(SumShortAxis, 5);
STEPGRAPH_CUDA_KERNEL(Embed, 7);
STEPGRAPH_CUDA_KERNEL(Softmax, 3);
STEPGRAPH_CUDA_KERNEL(SoftmaxBackward, 4);
STEPGRAPH_CUDA_KERNEL(LogSoftmax, 3);
STEPGRAPH_CUDA_KERNEL(LogSoftmaxBackward, 4);
STEPGRAPH_CUDA_KERNEL(LstmCell, 6);
STEPGRAPH_CUDA_KERNEL(LstmCellBackward, 8);
STEPGRAPH_CUDA_KERNEL(Spin, 1);
