#include <algorithm>
#include <random>

#include "failed_captures.h"
#include "raw_kernels.h"
#include "simulated.h"
#include "stepgraph/cuda/cublas.h"
#include "stepgraph/graph_cache/region.h"
#include "stepgraph/ops.h"

namespace stepgraph {
namespace {

using Failure = Simulated;

TEST_F(Failure, FailedCapturesLeakNeitherMemoryNorHandles) {
  std::vector<cuda_sim::Usage> usage;
  FailCapturesAndRecover(stream, [&] { usage.push_back(cuda_sim::CurrentUsage()); });
  EXPECT_THAT(usage, Each(usage.front()));
}

TEST_F(Failure, AProductThatCublasWouldSplitIntoEmptyPartsGetsAnotherAlgorithm) {
  const Tensor x = Full(device, {128, 10}, 1);
  EXPECT_EQ(Sum(MatMul(Transpose(x), x)).Item(), 12800);
  EXPECT_EQ(cuda_sim::CallCounts()["cublasLtMatmul"], 1);
  EXPECT_EQ(cuda_sim::CallCounts()["a product with empty parts"], 0);
}

TEST_F(Failure, ALostDeviceSaysToRestartAndNeverFallsBack) {
  float on_host = 0;
  Result held;
  int bodies = 0;
  {
    Step step(stream,
              [&](StepContext& c) {
                ++bodies;
                toy::Add(c.stream(), c.Output<float>("y"), &on_host, 1);
              },
              {.fall_back = true});
    held = step.Run();
    EXPECT_THAT(ErrorOf(ErrorCode::kDeviceLost, [&] { held.Value(); }),
                HasSubstr("process must restart"));
    Repeat(3, [&] { ErrorOf(ErrorCode::kDeviceLost, [&] { step.Run(); }); });
  }
  EXPECT_EQ(bodies, 1);
  ErrorOf(ErrorCode::kDeviceLost, [&] { held.Value(); });
}

TEST_F(Failure, NodesThatCannotBeReadAreSkippedAndListed) {
  cuda_sim::Configure({.hide_kernel_arguments = true});
  const Array<> count(device, {0});
  GraphCache cache(stream, {.print = Silence});
  Repeat(5, [&] { cache.Run(1, [&] { toy::Increment(stream, count.data()); }); });
  EXPECT_EQ(count.First(), 5);
  EXPECT_THAT(Warnings(cache.Drain()), ElementsAre(HasSubstr("could not read, and skipped")));
}

TEST_F(Failure, ADifferenceInALibrarysArgumentsOnlyWarnsAndNotOfTheOpsOwnCalls) {
  cuda_sim::Configure({.vary_library_arguments = true});
  Parameters parameters(device);
  const Linear layer(parameters, "layer", 1, 1);
  const cuda::CublasHandle blas(stream);
  const Array<> values(device, {1, 1, 1});
  const auto body = [&](StepContext& c) {
    layer(c.Input("x"));
    const float one = 1;
    if (c.batch_size() == 2) {
      cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, values.data(), 1,
                  values.data() + 1, 1, &one, values.data() + 2, 1);
    }
  };
  Step step(stream, body, {.print = Silence});
  const std::vector<float> x = {1, 1};
  Repeat(5, [&] { step.Run({{"x", HostArray(x.data(), {1, 1})}}); });
  EXPECT_THAT(Warnings(step.Drain()), IsEmpty());
  Repeat(5, [&] { step.Run({{"x", HostArray(x.data(), {2, 1})}}); });
  EXPECT_THAT(Warnings(step.Drain()), ElementsAre(HasSubstr("a library's kernel")));
}

TEST_F(Failure, AUsersKernelThatOurRuntimeDoesNotKnowIsNotTakenForALibrarys) {
  cuda_sim::Configure({.foreign_runtime = true});
  const Array<> values(device, {1, 1});
  GraphCache cache(stream);
  float rate = 1;
  const auto run = [&] {
    cache.Run(1,
              [&](cudaStream_t s) { raw::SgdUpdate(s, values.data(), values.data() + 1, rate); });
    rate /= 2;
  };
  Repeat(2, run);
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, run), HasSubstr("of SgdUpdate was 0.5, now 0.25"));
}

TEST(Startup, ADriverThatCannotReadGraphsIsRefusedWithTheVersionToGet) {
  const auto open_old = [] {
    cuda_sim::Configure({.driver_version = 12020});
    std::cerr << ErrorOf(ErrorCode::kUnavailable, [] { cuda::Open(); });
    std::_Exit(0);
  };
  EXPECT_EXIT(open_old(), ::testing::ExitedWithCode(0), "CUDA 12.2.*needs 12.4 .driver 550");
}

TEST(Shutdown, ObjectsThatOutliveCudaLeaveCublasAlone) {
  const auto outlive = [] {
    {
      const Stream stream = cuda::Open().NewStream();
      const cuda::CublasHandle blas(stream);
      Step step(stream, [](StepContext& c) { MatMul(c.Input("x"), c.Input("x")); });
      const float x = 1;
      step.Run({{"x", HostArray(&x, {1, 1})}});
      step.Drain();
      cuda_sim::Configure({.shut_down = true});
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(outlive(), ::testing::ExitedWithCode(0), "");
}

// The whole life of a step with ops, large inputs and regions. Returns the losses.
std::vector<float> Life(Device device) {
  Parameters parameters(device);
  const Linear layer(parameters, "layer", 2, 2);
  const Optimizer adam(parameters, {});
  const auto body = [&](StepContext& c) {
    Region(c.stream(), "all", [&] {
      const Tensor loss = Mean(layer(c.Input("x")));
      Backward(loss);
      adam.Update(c.Scalar("lr"));
      c.Output("loss", loss);
    });
  };
  Step step(device.NewStream(), body, {.in_flight = 2, .time_regions = true, .print = Silence});
  const std::vector<float> x(40'000, 1);
  std::vector<Result> results;
  Repeat(4,
         [&] { results.push_back(step.Run({{"x", HostArray(x.data(), {1, 2})}, {"lr", 0.1}})); });
  results.push_back(
      step.Run({{"x", HostArray(x.data(), {1, 2})}, {"large", HostArray(x)}, {"lr", 0.1}}));
  step.Drain();
  std::vector<float> losses(results.size());
  std::ranges::transform(results, losses.begin(),
                         [](const Result& result) { return result.Value(); });
  return losses;
}

TEST_F(Failure, EachCallInTurnLeavesAnErrorOrTheRightResultAndNoLeak) {
  const std::vector<float> expected = Life(device);
  const cuda_sim::Usage before = cuda_sim::CurrentUsage();
  int errors = 0;
  for (int call = 0;; ++call) {
    SCOPED_TRACE(call);
    cuda_sim::FailCall("", call);
    try {
      ASSERT_EQ(Life(device), expected);
    } catch (const Error&) {
      ++errors;
    }
    const bool all_tried = cuda_sim::FailurePending();
    cuda_sim::FailCall("", -1);
    device.Synchronize();
    ASSERT_EQ(cuda_sim::CurrentUsage(), before);
    ASSERT_EQ(cuda_sim::Fault(), "");
    if (all_tried) break;
  }
  EXPECT_GT(errors, 100);
}

// A running total that depends on the order of the steps, their inputs, scalars and random numbers.
struct Twin {
  Twin(const Stream& stream, const Options& options)
      : total(stream.device(), {0}), step(stream, [this](StepContext& c) { Body(c); }, options) {}

  void Body(StepContext& c) const {
    const std::int64_t rows = c.batch_size();
    auto* scratch = c.Scratch<float>(rows);
    toy::Add(c.stream(), scratch, c.Input<float>("x"), 1, rows);
    toy::Mean(c.stream(), c.Output<float>("mean"), scratch, c.rows());
    toy::Subtract(c.stream(), total.data(), c.Scalar("lr"));
    toy::Words(c.stream(), c.Output<std::uint32_t>("words", {4}), 1, c.random());
    c.Output("total", DeviceArray(total.data(), {}));
  }

  Array<> total;
  Step step;
};

auto Read(const Result& result) {
  return std::tuple(result.Value("mean"), result.Value("total"),
                    result.Values<std::uint32_t>("words"));
}

class RandomSequence : public Simulated, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(, RandomSequence, ::testing::Range(1, 25));

TEST_P(RandomSequence, MatchesTheEagerTwinOrRaises) {
  std::mt19937 random(GetParam());
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  cuda_sim::Configure({.seed = random(), .work_us = 1.0 + below(40)});
  Options options{.in_flight = 1 + below(5),
                  .max_graphs = 1U + below(4),
                  .max_nodes = 4U + below(30),
                  .audit = static_cast<Audit>(below(3)),
                  .fall_back = below(2) == 0,
                  .time_device = below(2) == 0,
                  .print = Silence,
                  .seed = random()};
  if (below(2) == 0) options.buckets = {2, 4};
  Twin tested(stream, options);
  Twin eager(FreshDevice(Backend::kCpu), {.mode = Mode::kEager, .seed = options.seed});

  std::vector<std::pair<Result, Result>> results;
  std::vector<float> x(1);
  int failures = 0;
  for (int call = 0; call < 200; ++call) {
    if (below(4) == 0) x.resize(below(12) == 0 ? 40000 : 1 + below(6));
    for (float& value : x) value = static_cast<float>(below(8));
    const std::vector<Input> inputs = {{"x", HostArray(x)}, {"lr", 1.0 * below(100)}};
    const int event = below(40);
    if (event == 0) tested.step.Invalidate();
    if (event == 1) tested.step.Drain();
    if (event == 2) tested.step.Prepare(inputs, State().Add("total", tested.total.data(), 1));
    if (event == 3) {
      const float total = tested.total.First();
      tested.total = Array<>(device, {total});
      if (options.audit == Audit::kOff) tested.step.Invalidate();
    }
    if (event >= 34) cuda_sim::FailCall("", below(30));
    try {
      const Result result = tested.step.Run(inputs);
      cuda_sim::FailCall("", -1);
      results.emplace_back(result, eager.step.Run(inputs));
    } catch (const Error&) {
      ASSERT_FALSE(cuda_sim::FailurePending()) << "it raised for no reason";
      ++failures;
      // The step may have run, or part of it if it was eager, so its user would restore the state.
      tested.total.Set(eager.total.Get());
      tested.step.set_random_position(eager.step.random_position());
    }
  }
  for (const auto& [got, expected] : results) ASSERT_EQ(Read(got), Read(expected));
  EXPECT_EQ(tested.total.Get(), eager.total.Get());
  EXPECT_GT(failures, 0);
}

}  // namespace
}  // namespace stepgraph
