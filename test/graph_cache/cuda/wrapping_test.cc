// Users' own CUDA code inside a step.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "cache_testing.h"
#include "raw_kernels.h"
#include "stepgraph/cuda/cublas.h"

namespace stepgraph {
namespace {

SUITE_ON_CUDA(Wrapping);

float* Allocate(float value) {
  void* memory = nullptr;
  cuda::Check(cudaMalloc(&memory, sizeof value), "cudaMalloc");
  cuda::Check(cudaMemcpy(memory, &value, sizeof value, cudaMemcpyHostToDevice), "cudaMemcpy");
  cuda::Check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  return static_cast<float*>(memory);
}

float ReadAndFree(float* memory) {
  float value = 0;
  cuda::Check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  cuda::Check(cudaMemcpy(&value, memory, sizeof value, cudaMemcpyDeviceToHost), "cudaMemcpy");
  cuda::Check(cudaFree(memory), "cudaFree");
  return value;
}

TEST_P(Wrapping, ALaunchWithoutItsStreamFailsTheCaptureOnAnyKindOfStream) {
  for (const Stream& captured :
       {stream, device.stream(), cuda::Borrow(nullptr), cuda::Borrow(cudaStreamPerThread)}) {
    const Array<> count(device, {0});
    GraphCache cache(captured);
    const auto body = [&](cudaStream_t s) {
      raw::Increment(s, count.data());
      raw::Increment(nullptr, count.data());
      raw::Increment(s, count.data());
    };
    cache.Run(1, body);
    count.Set({0});
    EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { cache.Run(1, body); }),
                AllOf(HasSubstr("default stream"), HasSubstr("another thread")));
    EXPECT_EQ(count.First(), 0);
  }
}

TEST_P(Wrapping, ALaunchOnThePerThreadStreamIsCaughtToo) {
  const Array<> values(device, {0, 0});
  GraphCache cache(stream);
  const auto body = [&](cudaStream_t s) {
    raw::Increment(s, values.data());
    raw::Increment(cudaStreamPerThread, values.data() + 1);
  };
  cache.Run(1, body);
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { cache.Run(1, body); }),
              HasSubstr("default stream"));
  EXPECT_THAT(values.Get(), ElementsAre(1, 1));
}

TEST_P(Wrapping, APerThreadBuildIsCapturedWithoutNamingAStream) {
  const Array<> count(device, {0});
  GraphCache cache(raw::BorrowNullStreamPerThread());
  Repeat(5, [&] { cache.Run(1, [&] { raw::AddTwoOnNullStreamPerThread(count.data()); }); });
  EXPECT_EQ(count.First(), 10);
  EXPECT_EQ(Modes(cache.Drain()), "wcarr");
}

TEST_P(Wrapping, OurCublasHandleKeepsItsWorkspaceWhateverHappensToGraphsAndThreads) {
  constexpr int kLong = 4096;
  const Array<> ones(device, std::vector<float>(3 * kLong, 1));
  const Array<> sums(device, {0, 0, 0});
  const cuda::CublasHandle blas(stream);
  GraphCache cache(stream, {.max_graphs = 2, .print = Silence});
  const auto run = [&](int rows) {
    cache.Run(rows, [&] {
      const float one = 1;
      EXPECT_EQ(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, rows, 1, kLong, &one, ones.data(), 3,
                            ones.data(), kLong, &one, sums.data(), 3),
                CUBLAS_STATUS_SUCCESS);
    });
  };
  std::thread([&] {
    for (const int rows : {1, 1, 2, 2, 3, 3}) run(rows);
  }).join();
  const Array<> canary(device, std::vector<float>(1 << 20, 7));
  Repeat(100, [&] { run(2); });
  EXPECT_THAT(sums.Get(), ElementsAre(106 * kLong, 104 * kLong, 2 * kLong));
  EXPECT_EQ(canary.Get(), std::vector<float>(1 << 20, 7));
  EXPECT_EQ(cache.Drain().totals().evictions, 1);
}

TEST_P(Wrapping, TheGuardCanBeTurnedOffForAThreadOnTheLegacyStream) {
  const Array<> values(device, {0, 0});
  GraphCache cache(stream, {.guard_default_stream = false});
  Repeat(5, [&] {
    cache.Run(1, [&](cudaStream_t s) {
      raw::Increment(s, values.data());
      std::thread([&] { raw::Increment(nullptr, values.data() + 1); }).join();
    });
  });
  EXPECT_THAT(values.Get(), ElementsAre(5, 3));
}

TEST_P(Wrapping, ALoopOnTheLegacyStreamCanBeMeasuredBeforeItIsPorted) {
  const Array<> count(device, {0});
  GraphCache cache(cuda::Borrow(nullptr), {.mode = Mode::kEager});
  float seen = 0;
  Repeat(5, [&] {
    cache.Run(1, [&] {
      raw::Increment(nullptr, count.data());
      cudaMemcpy(&seen, count.data(), sizeof seen, cudaMemcpyDeviceToHost);
    });
  });
  EXPECT_EQ(seen, 5);
  EXPECT_EQ(cache.Drain().keys().front().eager.us[Phase::kExecute].count(), 4);
}

TEST_P(Wrapping, AChangedRateIsNamedWithItsKernel) {
  const Array<> values(device, {1, 1});
  GraphCache cache(stream);
  const auto run = [&](float rate) {
    cache.Run(1,
              [&](cudaStream_t s) { raw::SgdUpdate(s, values.data(), values.data() + 1, rate); });
  };
  run(0.1F);
  run(0.1F);
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { run(0.09F); }),
              HasSubstr("argument 3 of SgdUpdate was 0.1, now 0.09: make it a live scalar"));
}

TEST_P(Wrapping, OnlyTheRowsThatACopyReadsFromTheUsersPinnedMemoryAreWatched) {
  const Array<> values(device, {0, 0});
  void* memory = nullptr;
  cuda::Check(cudaMallocHost(&memory, 16), "cudaMallocHost");
  auto* host = static_cast<float*>(memory);
  std::fill_n(host, 4, 0);
  GraphCache cache(stream);
  const auto run = [&](int rewritten) {
    cache.Run(rewritten, [&](cudaStream_t s) {
      host[rewritten] += 1;
      cudaMemcpy2DAsync(values.data(), 4, host, 8, 4, 2, cudaMemcpyHostToDevice, s);
    });
    stream.Synchronize();
  };
  Repeat(4, [&] { run(1); });
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { Repeat(3, [&] { run(2); }); }),
              HasSubstr("host source of a copy of 8 bytes"));
  cuda::Check(cudaFreeHost(memory), "cudaFreeHost");
}

TEST_P(Wrapping, ABufferFreedWithCudaFreeIsNeverReplayed) {
  float* weight = Allocate(0);
  GraphCache cache(stream);
  const auto run = [&] { cache.Run(1, [&](cudaStream_t s) { raw::Increment(s, weight); }); };
  Repeat(5, run);
  EXPECT_EQ(ReadAndFree(std::exchange(weight, Allocate(100))), 5);
  Repeat(5, run);
  EXPECT_EQ(ReadAndFree(weight), 105);
}

TEST_P(Wrapping, WithManyBuffersAFreeIsNoticedLateAndSaysSo) {
  std::vector<float*> buffers(40);
  for (float*& buffer : buffers) buffer = Allocate(0);
  GraphCache cache(stream);
  const auto run = [&] {
    cache.Run(1, [&](cudaStream_t s) {
      for (float* buffer : buffers) raw::Increment(s, buffer);
    });
  };
  Repeat(3, run);
  ReadAndFree(std::exchange(buffers.front(), Allocate(0)));  // The first to be asked after.
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, run),
              HasSubstr("the last few replays may have used it"));
  for (float* buffer : buffers) ReadAndFree(buffer);
}

TEST_P(Wrapping, StreamOrderedAllocationMustBeBalanced) {
  const Array<> count(device, {0});
  GraphCache cache(stream);
  void* block = nullptr;
  const auto body = [&](cudaStream_t s, bool balanced) {
    cudaMallocAsync(&block, 4096, s);
    cudaMemcpyAsync(block, count.data(), 4, cudaMemcpyDeviceToDevice, s);
    raw::Increment(s, static_cast<float*>(block));
    cudaMemcpyAsync(count.data(), block, 4, cudaMemcpyDeviceToDevice, s);
    if (balanced) cudaFreeAsync(block, s);
  };
  Repeat(1000, [&] { cache.Run(1, [&](cudaStream_t s) { body(s, true); }); });
  EXPECT_EQ(count.First(), 1000);
  EXPECT_THAT(Warnings(cache.Drain()), IsEmpty());
  EXPECT_EQ(Modes(cache.ledger()), "wca" + std::string(997, 'r'));
  cache.Run(2, [&](cudaStream_t s) { body(s, true); });
  EXPECT_THAT(
      ErrorOf(ErrorCode::kCapture, [&] { cache.Run(2, [&](cudaStream_t s) { body(s, false); }); }),
      HasSubstr("4096 bytes from cudaMallocAsync"));
}

TEST_P(Wrapping, UncheckedErrorsAreBlamedOnTheRightCode) {
  const Array<> count(device, {0});
  GraphCache cache(stream);
  const auto good = [&](cudaStream_t s) { raw::Increment(s, count.data()); };
  const auto bad = [&](cudaStream_t s) {
    good(s);
    raw::LaunchTooManyThreads(s, count.data());
  };
  raw::LaunchTooManyThreads(cuda::Native(stream), count.data());
  EXPECT_THAT(ErrorOf(ErrorCode::kDevice, [&] { cache.Run(1, good); }),
              HasSubstr("before the step"));
  EXPECT_THAT(ErrorOf(ErrorCode::kDevice, [&] { cache.Run(1, bad); }), HasSubstr("in the step"));
  cache.Run(1, good);
  EXPECT_THAT(ErrorOf(ErrorCode::kDevice, [&] { cache.Run(1, bad); }),
              AllOf(HasSubstr("launch in the step failed"), Not(HasSubstr("synchronized"))));
  EXPECT_EQ(cache.Drain().totals().captures, 0);
}

TEST_P(Wrapping, AnotherThreadMayAllocateAndPollDuringCaptures) {
  const Array<> count(device, {0});
  std::atomic<bool> stop = false;
  std::atomic<int> rounds = 0;
  std::thread loader([&] {
    const Stream own = device.NewStream();
    Event event(device);
    for (; !stop; ++rounds) {
      void* pinned = nullptr;
      EXPECT_EQ(cudaMallocHost(&pinned, 64), cudaSuccess);
      own.Record(event);
      event.Synchronize();
      EXPECT_EQ(cudaFreeHost(pinned), cudaSuccess);
      const PinnedBuffer ours(device, 64);
    }
  });
  GraphCache cache(stream, {.max_graphs = 200});
  for (int i = 0; i < 400; ++i) {
    EXPECT_NO_THROW(cache.Run(i / 2, [&](cudaStream_t s) {
      raw::Increment(s, count.data());
      for (const int seen = rounds; i % 40 == 1 && rounds < seen + 2;) std::this_thread::yield();
    }));
  }
  stop = true;
  loader.join();
  EXPECT_EQ(count.First(), 400);
  EXPECT_EQ(cache.Drain().totals().captures, 200);
}

TEST_P(Wrapping, AtomicsAreNotBlamedOnTheGraph) {
  std::vector<float> terms(2000);
  for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = std::sin(static_cast<float>(i)) + 0.3F;
  const Array<> values(device, terms);
  const Array<> sum(device, {0});
  GraphCache cache(stream);
  const CheckReport report = cache.Check(State().Add("sum", sum.data(), 1), 30, [&](int) {
    cache.Run(1, [&](cudaStream_t s) { raw::SumWithAtomics(s, sum.data(), values.data(), 2000); });
  });
  EXPECT_TRUE(report.ok()) << report.ToString();
  // A GPU may happen to add in one order every time. The simulator never does.
  if (device.info().name.starts_with("CUDA simulator")) {
    EXPECT_THAT(report.nondeterministic, ElementsAre("sum"));
  }
}

TEST_P(Wrapping, TheRawGraphAndStreamAreAtHand) {
  cudaStream_t own = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking), cudaSuccess);
  const Array<> count(device, {0});
  GraphCache cache(cuda::Borrow(own));
  Repeat(3, [&] { cache.Run(1, [&](cudaStream_t s) { raw::Increment(s, count.data()); }); });
  EXPECT_EQ(cuda::Native(cache.stream()), own);
  std::size_t nodes = 0;
  EXPECT_EQ(cudaGraphGetNodes(cuda::Native(*cache.graph()), nullptr, &nodes), cudaSuccess);
  EXPECT_EQ(nodes, 1);
  EXPECT_EQ(cudaStreamDestroy(own), cudaSuccess);  // Before the cache goes.
}

TEST_P(Wrapping, ExitingDuringACapturePrintsTheLikelyCause) {
  const auto run = [&] {
    GraphCache cache(stream);
    Repeat(2, [&] {
      cache.Run(1, [](cudaStream_t s) {
        if (cudaStreamSynchronize(s) != cudaSuccess) std::exit(9);
      });
    });
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(9), "exited while a step was being recorded");
}

TEST_P(Wrapping, AnotherOverloadOfAKernelIsAnotherBranch) {
  const Array<> value(device, {0});
  GraphCache cache(stream);
  Repeat(2, [&] { cache.Run(1, [&](cudaStream_t s) { raw::Increment(s, value.data()); }); });
  const auto other = [&](cudaStream_t s) { raw::IncrementAsInteger(s, value.data()); };
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { cache.Run(1, other); }),
              HasSubstr("Increment is now another overload: the step takes another branch"));
}

TEST_P(Wrapping, StaleHalvesAreShownAsNumbers) {
  GraphCache cache(stream);
  const auto run = [&](float rate) {
    cache.Run(1, [&](cudaStream_t s) { raw::TakeHalves(s, rate, -rate); });
  };
  Repeat(2, [&] { run(0.5); });
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { run(0.25); }),
              AllOf(HasSubstr("1 of TakeHalves was 0.5, now 0.25"),
                    HasSubstr("2 of TakeHalves was -0.5, now -0.25")));
}

TEST_P(Wrapping, ACopyToASymbolReadsItsSourceAnewAndIsWatched) {
  const Array<> sum(device, {0});
  const Pinned<float> amount(device);
  GraphCache cache(stream);
  const auto run = [&](bool in_body) {
    *amount += in_body ? 0 : 1;
    cache.Run({{"in body", in_body}}, [&](cudaStream_t s) {
      *amount += in_body ? 1 : 0;
      raw::AddThroughSymbol(s, sum.data(), amount.get());
    });
    stream.Synchronize();
  };
  Repeat(5, [&] { run(false); });
  EXPECT_EQ(sum.First(), 15);
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { Repeat(3, [&] { run(true); }); }),
              HasSubstr("the body rewrote"));
}

}  // namespace
}  // namespace stepgraph
